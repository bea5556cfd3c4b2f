package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"
	"time"
	"unicode"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/internal/store"
)

const (
	keyPrefix           = "bsk_"
	maxKeys, maxKeyName = 1000, 100
	// keyIDLength is how much of its hash names a key.
	keyIDLength = 12
)

// Key is an API key without its secret.
type Key struct {
	Hash      string    `json:"hash"`
	Name      string    `json:"name"`
	Project   string    `json:"project"`
	Scopes    []Scope   `json:"scopes"`
	Created   time.Time `json:"created"`
	CreatedBy string    `json:"created_by"`
}

// ID is no secret.
func (k *Key) ID() string { return k.Hash[:keyIDLength] }

func (k *Key) identity() Identity {
	return Identity{Name: "key " + k.Name + " (" + k.ID() + ")", grants: map[string][]Scope{k.Project: k.Scopes}}
}

func (g *Gate) storeError(err error) error {
	g.options.Logger.Error("keys and sessions cannot be reached", "error", err)
	return status.Error(codes.Unavailable, "ClickHouse, which holds the keys, is not answering; try again in a moment")
}

func (g *Gate) read(ctx context.Context, hash string) (*credential, error) {
	if hash == g.adminHash {
		return &credential{Key: &Key{Hash: hash, Name: "admin", Project: AllProjects, Scopes: []Scope{Admin}}}, nil
	}
	body, err := g.store.Credential(ctx, hash)
	var found *credential
	if err == nil && len(body) > 0 {
		err = json.Unmarshal(body, &found)
	}
	if err != nil {
		return nil, g.storeError(err)
	}
	return found, nil
}

// write revokes a credential that is nil.
func (g *Gate) write(ctx context.Context, row store.Credential, c *credential) error {
	if c != nil {
		row.Body, _ = json.Marshal(c) // It holds texts and times.
	}
	if err := g.store.PutCredential(ctx, row); err != nil {
		return g.storeError(err)
	}
	g.credentials.changed(row.Hash, c)
	return nil
}

func (g *Gate) identifyKey(ctx context.Context, address, hash string) (Identity, error) {
	found, err := g.credentials.find(ctx, address, hash)
	if err != nil || found == nil || found.Key == nil {
		return Identity{}, cmp.Or(err, errWrongKey)
	}
	return found.Key.identity(), nil
}

// Keys lists those of one project, or for [AllProjects] every key, newest first.
func (g *Gate) Keys(ctx context.Context, project string) ([]*Key, error) {
	if err := checkProject(project); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	bodies, err := g.store.Credentials(ctx, strings.TrimSuffix(project, AllProjects))
	keys := make([]*Key, len(bodies))
	for i, body := range bodies {
		var c credential
		err = cmp.Or(err, json.Unmarshal(body, &c))
		keys[i] = c.Key
	}
	if err != nil {
		return nil, g.storeError(err)
	}
	return keys, nil
}

// CreateKey makes a key with the named scopes and roles, for a caller who has been authorized.
func (g *Gate) CreateKey(ctx context.Context, project, name string, scopeNames []string) (_ *Key, secret string, _ error) {
	granted, err := scopesOf(scopeNames)
	switch name = strings.TrimSpace(name); {
	case err != nil:
		return nil, "", status.Error(codes.InvalidArgument, err.Error())
	case len(granted) == 0:
		return nil, "", status.Error(codes.InvalidArgument, "give the key a scope: ingest, read, review, replay or admin")
	case name == "" || len(name) > maxKeyName || strings.ContainsFunc(name, unicode.IsControl):
		return nil, "", status.Errorf(codes.InvalidArgument, "a key's name must be one line of 1 to %d bytes", maxKeyName)
	}
	known, err := g.Keys(ctx, project)
	if err != nil {
		return nil, "", err
	} else if len(slices.DeleteFunc(known, func(key *Key) bool { return key.Project != project })) >= maxKeys {
		return nil, "", status.Errorf(codes.FailedPrecondition, "a project may have at most %d keys; revoke one first", maxKeys)
	}
	who, _ := g.Identify(ctx)
	secret = keyPrefix + rand.Text()
	key := &Key{Hash: hashOf(secret), Name: strings.ToValidUTF8(name, ""), Project: project, Scopes: granted, Created: time.Now(), CreatedBy: who.Name}
	return key, secret, g.write(ctx, store.Credential{Hash: key.Hash, Project: project}, &credential{Key: key})
}

// RevokeKey ends one of the keys that [Gate.Keys] lists.
func (g *Gate) RevokeKey(ctx context.Context, project, id string) (*Key, error) {
	keys, err := g.Keys(ctx, project)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(keys, func(key *Key) bool { return key.ID() == id })
	if i < 0 {
		// The id is not quoted, since it may be a secret that was given by mistake.
		return nil, status.Errorf(codes.NotFound, "the project %q has no key with that id; the list of keys shows each one's", project)
	}
	return keys[i], g.write(ctx, store.Credential{Hash: keys[i].Hash, Project: keys[i].Project}, nil)
}

// CanBeAdministered reports whether anyone could get in and make keys.
func (g *Gate) CanBeAdministered(ctx context.Context) (bool, error) {
	if !g.Required() || g.adminHash != "" || g.provider != nil {
		return true, nil
	}
	keys, err := g.Keys(ctx, AllProjects)
	return slices.ContainsFunc(keys, func(key *Key) bool { return key.identity().Allows(AllProjects, Admin) }), err
}
