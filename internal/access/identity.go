// Package access says who a request is from and what they may do, and records what they did.
package access

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/store"
)

// Scope is a kind of thing that can be done in a project.
type Scope string

// The scopes. Review and Replay include Read, and Admin includes all.
const (
	Ingest Scope = "ingest"
	Read   Scope = "read"
	Review Scope = "review"
	Replay Scope = "replay"
	Admin  Scope = "admin"
)

// AllProjects stands for every project, and for the server as a whole.
const AllProjects = "*"

var (
	scopes = []Scope{Ingest, Read, Review, Replay, Admin}
	roles  = map[string][]Scope{"viewer": {Read}, "reviewer": {Review}, "engineer": {Ingest, Review, Replay}, "admin": {Admin}}
)

// scopesOf reads the names of scopes and roles.
func scopesOf(names []string) (found []Scope, _ error) {
	for _, name := range names {
		if name = strings.ToLower(strings.TrimSpace(name)); slices.Contains(scopes, Scope(name)) {
			found = append(found, Scope(name))
		} else if found = append(found, roles[name]...); roles[name] == nil {
			return nil, fmt.Errorf("%.40q is neither a scope (ingest, read, review, replay, admin) nor a role (viewer, reviewer, engineer)", name)
		}
	}
	return slices.DeleteFunc(slices.Clone(scopes), func(s Scope) bool { return !slices.Contains(found, s) }), nil
}

// Identity is a person or a key.
type Identity struct {
	Name string
	// IsPerson says that a provider vouches for the name, and SignedIn that there is a session to end.
	IsPerson, SignedIn bool
	grants             map[string][]Scope
}

func administrator(name string) Identity {
	return Identity{Name: name, grants: map[string][]Scope{AllProjects: {Admin}}}
}

// Allows reports whether the identity has a scope in a project. The empty one is its home.
func (id Identity) Allows(project string, scope Scope) bool {
	if project == "" {
		project = id.home()
	}
	return slices.ContainsFunc(slices.Concat(id.grants[AllProjects], id.grants[project]), func(held Scope) bool {
		return held == scope || held == Admin || scope == Read && held != Ingest
	})
}

// Projects lists those that the identity was given by name.
func (id Identity) Projects() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(id.grants)), func(project string) bool { return project == AllProjects })
}

// home is the project of a request that names none.
func (id Identity) home() string {
	if named := id.Projects(); len(named) > 0 && id.grants[AllProjects] == nil && id.grants[store.DefaultProject] == nil {
		return named[0]
	}
	return store.DefaultProject
}

func checkProject(project string) error {
	if project == AllProjects {
		return nil
	}
	return store.CheckProject(project)
}
