package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/internal/store"
)

const (
	sessionCookie   = "backstep-session"
	sessionLifetime = 12 * time.Hour
)

// isSecure reports whether the browser reached the server, or a proxy before it, over TLS.
func (g *Gate) isSecure(r *http.Request) bool {
	return r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" || strings.HasPrefix(g.options.PublicURL, "https:")
}

// cookieName has the prefix with which a browser keeps other hosts from setting the cookie, where it can.
const securePrefix = "__Host-"

func (g *Gate) cookieName(r *http.Request, name string) string {
	if g.isSecure(r) {
		return securePrefix + name
	}
	return name
}

func (g *Gate) cookie(r *http.Request, name string) string {
	if cookie, err := r.Cookie(g.cookieName(r, name)); err == nil {
		return cookie.Value
	}
	return ""
}

// setCookie removes the cookie if its lifetime is negative.
func (g *Gate) setCookie(w http.ResponseWriter, r *http.Request, name, value string, lifetime time.Duration) {
	http.SetCookie(w, &http.Cookie{ //nolint:gosec // It is Secure wherever TLS is in use.
		Name: g.cookieName(r, name), Value: value, Path: "/", MaxAge: int(lifetime.Seconds()), HttpOnly: true, Secure: g.isSecure(r), SameSite: http.SameSiteLaxMode,
	})
}

func (g *Gate) identifySession(ctx context.Context, address, hash string) (who Identity, _ error) {
	session, err := g.credentials.find(ctx, address, hash)
	if err != nil || session == nil || !time.Now().Before(session.Expires) {
		return who, cmp.Or(err, errSessionEnded)
	}
	if session.Person != nil {
		who = g.options.Config.identityOf(session.Person)
	} else if key, err := g.credentials.current(ctx, session.KeyHash); err != nil || key == nil {
		return who, cmp.Or(err, errSessionEnded)
	} else {
		who = key.Key.identity()
	}
	who.SignedIn = true
	return who, nil
}

func (g *Gate) beginSession(w http.ResponseWriter, r *http.Request, who Identity, session *credential) error {
	if !who.Allows("", Read) {
		return status.Errorf(codes.PermissionDenied, "%s may not read any project here; ask an admin for a role", who.Name)
	}
	token := rand.Text()
	session.Expires = time.Now().Add(sessionLifetime)
	if err := g.write(r.Context(), store.Credential{Hash: hashOf(token), Expires: session.Expires}, session); err != nil {
		return err
	}
	g.setCookie(w, r, sessionCookie, token, sessionLifetime)
	g.record(r.Context(), store.AuditEvent{Project: AllProjects, Actor: who.Name, Address: r.RemoteAddr, Action: "sign_in"})
	return nil
}

// SignIn begins a session with what a key may do.
func (g *Gate) SignIn(w http.ResponseWriter, r *http.Request, key string) error {
	hash := hashOf(strings.TrimSpace(key))
	who, err := g.identifyKey(r.Context(), r.RemoteAddr, hash)
	if err != nil {
		return err
	}
	return g.beginSession(w, r, who, &credential{KeyHash: hash})
}

// SignOut ends the request's session on the server too, so that a copy of its cookie is worthless.
func (g *Gate) SignOut(w http.ResponseWriter, r *http.Request) error {
	if who, _ := g.Identify(r.Context()); who.SignedIn {
		if err := g.write(r.Context(), store.Credential{Hash: hashOf(g.cookie(r, sessionCookie)), Expires: time.Now().Add(sessionLifetime)}, nil); err != nil {
			return err
		}
	}
	g.setCookie(w, r, sessionCookie, "", -time.Second)
	return nil
}
