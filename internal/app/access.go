package app

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/backstep-dev/backstep/internal/access"
)

type accessFlags struct {
	Auth     string   `enum:"auto,on,off" default:"auto" help:"Whether requests need a key or a sign-in: on, off, or auto, which is on given an admin key or OIDC, and otherwise serves loopback alone."`
	AdminKey string   `placeholder:"KEY" help:"A key for everything, of 24 characters or more. Give it as the variable, which other users cannot list."`
	Hosts    []string `placeholder:"NAME" help:"Public host names to answer to while authentication is off."`
}

// checkAccess runs before the ports and the store are opened.
func (p *process) checkAccess() (err error) {
	options := access.Options{AdminKey: p.Access.AdminKey, Getenv: os.Getenv, Logger: p.logger}
	if !p.temporary {
		// A collector signs nobody in, and need not have the provider's secret.
		if p.dashboard != nil {
			options.Config, options.PublicURL = p.config.Auth, p.config.PublicURL
		}
		options.Required = p.Access.Auth == "on" || p.Access.Auth != "off" && (options.AdminKey != "" || p.config.Auth.OIDC != nil)
	}
	p.gate, err = access.New(options)
	return err
}

func (p *process) startAccess(ctx context.Context) error {
	p.gate.Open(p.store)
	if !p.keepsHouse() {
		return nil
	}
	if keys, _ := p.gate.Keys(ctx, access.AllProjects); !p.gate.Required() && (len(keys) > 0 || p.Access.AdminKey != "") {
		p.logger.Warn("there are keys, but authentication is off, so every request is an admin's; set BACKSTEP_ADMIN_KEY, and leave out --auth off")
	}
	if can, err := p.gate.CanBeAdministered(ctx); err != nil {
		return err
	} else if !can {
		return errors.New("authentication is on, and nobody could sign in; set BACKSTEP_ADMIN_KEY, or add auth.oidc to the config")
	}
	return p.gate.RecordPolicy(ctx, p.policy.Version())
}

// privateSuffixes end the names that no site on the internet can own.
var privateSuffixes = []string{".localhost", ".local", ".internal", ".svc"}

// answersTo keeps another site from reading through a name of its own that resolves to this server.
// With authentication on, such a name has no key and no cookie.
func (p *process) answersTo(hostAndPort string) bool {
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostAndPort}).Hostname()), ".")
	_, notIP := netip.ParseAddr(host)
	return p.gate.Required() || notIP == nil || !strings.Contains(host, ".") ||
		slices.ContainsFunc(privateSuffixes, func(suffix string) bool { return strings.HasSuffix(host, suffix) }) ||
		slices.ContainsFunc(p.Access.Hosts, func(name string) bool { return strings.EqualFold(strings.TrimSpace(name), host) })
}

// protect stands before everything on an HTTP listener.
func (p *process) protect(next http.Handler) http.Handler {
	next = http.NewCrossOriginProtection().Handler(p.gate.Identifying(next))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !p.answersTo(r.Host) {
			http.Error(w, "with no authentication, this server answers only to loopback, an IP address or a private name; add this one with --hosts", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
