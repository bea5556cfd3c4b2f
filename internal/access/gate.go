package access

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/internal/store"
)

// Options configure [New].
type Options struct {
	// Required turns authentication on. Without it, every caller is an admin.
	Required bool
	// AdminKey, if set, is a key for everything, which no list holds.
	AdminKey string
	// PublicURL is the dashboard's address in a browser, where a proxy hides that.
	PublicURL string
	Config    Config
	Getenv    func(string) string
	Logger    *slog.Logger
}

const minAdminKey = 24

// Gate decides on requests. Its errors have status codes.
type Gate struct {
	options   Options
	store     *store.Store
	adminHash string
	// provider is nil without OIDC.
	provider    *provider
	credentials *credentials
}

// New checks the options. The gate works once it has a store.
func New(o Options) (*Gate, error) {
	g := &Gate{options: o}
	if key := strings.TrimSpace(o.AdminKey); len(key) >= minAdminKey {
		g.adminHash = hashOf(key)
	} else if o.AdminKey != "" {
		return nil, errors.New("the admin key needs 24 characters or more; `openssl rand -hex 24` makes one")
	}
	var err error
	g.provider, err = newProvider(o.Config, o.Getenv)
	return g, err
}

// Open gives the gate its store.
func (g *Gate) Open(s *store.Store) { g.store, g.credentials = s, newCredentials(g.read) }

// Required reports whether authentication is on.
func (g *Gate) Required() bool { return g.options.Required }

// caller is where a request came from, and who that turns out to be.
type caller struct {
	address      string
	key, session string
	identify     func() (Identity, error)
}

func (g *Gate) newCaller(ctx context.Context, address, key, session string) caller {
	return caller{address, key, session, sync.OnceValues(func() (Identity, error) { return g.identify(ctx, address, key, session) })}
}

type callerKey struct{}

// Identifying lets the gate know who the requests to a handler are from. It refuses none.
func (g *Gate) Identifying(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		from := g.newCaller(ctx, r.RemoteAddr, keyIn(r.Header), g.cookie(r, sessionCookie))
		next.ServeHTTP(w, r.WithContext(context.WithValue(ctx, callerKey{}, from)))
	})
}

// AsServer marks work that the server does of itself.
func AsServer(ctx context.Context) context.Context {
	return context.WithValue(ctx, callerKey{}, caller{identify: func() (Identity, error) { return administrator("server"), nil }})
}

// callerOf takes a context that no HTTP handler has marked for that of a gRPC call.
func (g *Gate) callerOf(ctx context.Context) caller {
	if from, isMarked := ctx.Value(callerKey{}).(caller); isMarked {
		return from
	}
	header, address := http.Header{}, ""
	for _, name := range append([]string{"Authorization"}, keyHeaders...) {
		for _, value := range metadata.ValueFromIncomingContext(ctx, name) {
			header.Add(name, value)
		}
	}
	if from, isKnown := peer.FromContext(ctx); isKnown {
		address = from.Addr.String()
	}
	return g.newCaller(ctx, address, keyIn(header), "")
}

// PassOn gives a request to another process the key or the session of the caller in its context.
func (g *Gate) PassOn(r *http.Request) {
	from := g.callerOf(r.Context())
	if r.Header.Del("Cookie"); from.key != "" {
		r.Header.Set(keyHeaders[0], from.key)
	} else if from.session != "" {
		// The cookie's name depends on whether that process takes the request for a secure one.
		r.Header.Set("Cookie", sessionCookie+"="+from.session+"; "+securePrefix+sessionCookie+"="+from.session)
	}
}

// keyHeaders are where LangSmith's and Phoenix's clients, among others, put a key.
var keyHeaders = []string{"X-Api-Key", "Api-Key", "Api_key"}

func keyIn(header http.Header) (key string) {
	// Langfuse's clients send a public key as the user, and the secret one as the password.
	if user, password, isBasic := (&http.Request{Header: header}).BasicAuth(); isBasic {
		key = cmp.Or(password, user)
	} else if words := strings.Fields(strings.Replace(header.Get("Authorization"), "%20", " ", 1)); len(words) > 0 {
		// Some exporters leave the space of "Bearer%20KEY" encoded.
		key = words[len(words)-1]
	}
	for _, name := range keyHeaders {
		key = cmp.Or(key, header.Get(name))
	}
	return strings.TrimSpace(key)
}

var (
	errNoKey = status.Error(codes.Unauthenticated,
		`this server needs a key: send the header "Authorization: Bearer KEY", or set BACKSTEP_KEY for the command line`)
	errWrongKey     = status.Error(codes.Unauthenticated, "that key is not known, or has been revoked")
	errSessionEnded = status.Error(codes.Unauthenticated, "your session has ended; sign in again")
)

func (g *Gate) identify(ctx context.Context, address, key, session string) (Identity, error) {
	switch {
	case !g.Required():
		return administrator("anonymous"), nil
	case key != "":
		return g.identifyKey(ctx, address, hashOf(key))
	case session != "":
		return g.identifySession(ctx, address, hashOf(session))
	}
	return Identity{}, errNoKey
}

// Identify says who a request is from.
func (g *Gate) Identify(ctx context.Context) (Identity, error) { return g.callerOf(ctx).identify() }

// Authorize refuses a request that lacks a scope in a project. It returns the project to work on, which
// is empty only where the request named none and may use any.
func (g *Gate) Authorize(ctx context.Context, project string, scope Scope) (string, error) {
	who, err := g.Identify(ctx)
	if err != nil {
		return "", err
	}
	if project == "" && !who.Allows(AllProjects, scope) {
		project = who.home()
	}
	switch {
	case who.Allows(project, scope):
		return project, nil
	case project == AllProjects:
		return "", status.Errorf(codes.PermissionDenied, "this needs the scope %s on all projects, which %s lacks", scope, who.Name)
	}
	return "", status.Errorf(codes.PermissionDenied, "this needs the scope %s in the project %.64q, which %s lacks", scope, project, who.Name)
}

// Record adds to the audit log. What the store cannot take goes to the server's log.
func (g *Gate) Record(ctx context.Context, project, action, detail string) {
	from := g.callerOf(ctx)
	who, _ := from.identify() // It has been authorized.
	g.record(ctx, store.AuditEvent{Project: cmp.Or(project, store.DefaultProject), Actor: who.Name, Address: from.address, Action: action, Detail: detail})
}

func (g *Gate) record(ctx context.Context, event store.AuditEvent) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	event.Time, event.Address = time.Now(), hostOf(event.Address)
	if err := g.store.PutAuditEvent(ctx, event); err != nil {
		g.options.Logger.Error("the audit log could not be written", "project", event.Project, "actor", event.Actor, "address", event.Address,
			"action", event.Action, "detail", event.Detail, "error", err)
	}
}

// RecordPolicy adds to the audit log if a policy's version is not the one recorded last. It is empty for no policy.
func (g *Gate) RecordPolicy(ctx context.Context, version string) error {
	const action = "policy.change"
	last, err := g.store.AuditEvents(ctx, store.AuditQuery{Action: action, Limit: 1})
	if now := "to " + cmp.Or(version, "none"); err == nil && (len(last) == 0 && version != "" || len(last) > 0 && last[0].Detail != now) {
		g.Record(AsServer(ctx), AllProjects, action, now)
	}
	return err
}
