package access

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Config is the config file's auth.
type Config struct {
	OIDC    *OIDC    `yaml:"oidc"`
	Members []Member `yaml:"members"`
}

// OIDC names the provider that people sign in with.
type OIDC struct {
	Issuer   string `yaml:"issuer"`
	ClientID string `yaml:"client_id"`
	// ClientSecretEnv names the variable that holds the secret. A public client has none.
	ClientSecretEnv string `yaml:"client_secret_env"`
	// Scopes are asked for besides openid, email and profile.
	Scopes      []string `yaml:"scopes"`
	GroupsClaim string   `yaml:"groups_claim"`
}

// Member gives a role to the people that one of Email, Domain, Group and Subject picks.
type Member struct {
	Email    string   `yaml:"email"`
	Domain   string   `yaml:"domain"`
	Group    string   `yaml:"group"`
	Subject  string   `yaml:"subject"`
	Role     string   `yaml:"role"`
	Projects []string `yaml:"projects"`
}

// person is what a provider said of someone. Email is empty unless it has verified it.
type person struct {
	Subject string   `json:"subject"`
	Email   string   `json:"email,omitempty"`
	Groups  []string `json:"groups,omitempty"`
}

func (m Member) includes(p *person) bool {
	domain := p.Email[strings.LastIndexByte(p.Email, '@')+1:]
	switch {
	case m.Email != "":
		return sameAddress(m.Email, p.Email)
	case m.Domain != "":
		return domain != p.Email && sameAddress(strings.TrimPrefix(m.Domain, "@"), domain)
	case m.Group != "":
		return slices.Contains(p.Groups, m.Group)
	}
	return m.Subject == p.Subject
}

// sameAddress ignores the case of ASCII letters alone. Unicode's folding would take the Kelvin sign for a K.
func sameAddress(a, b string) bool { return len(a) == len(b) && strings.EqualFold(a, b) }

// identityOf reads roles from the config each time, so that a change there reaches sessions that have begun.
func (c Config) identityOf(p *person) Identity {
	who := Identity{Name: cmp.Or(p.Email, "subject "+p.Subject), IsPerson: true, grants: map[string][]Scope{}}
	for _, m := range c.Members {
		for _, project := range m.Projects {
			if m.includes(p) {
				who.grants[project] = append(who.grants[project], roles[m.Role]...)
			}
		}
	}
	return who
}

func (m Member) check() error {
	switch picks := slices.DeleteFunc([]string{m.Email, m.Domain, m.Group, m.Subject}, func(pick string) bool { return pick == "" }); {
	case len(picks) != 1:
		return errors.New("give exactly one of email, domain, group and subject")
	case strings.Contains(m.Email+m.Domain, "*"):
		return errors.New("* matches nothing here; for everyone at a company, write domain: example.com")
	case roles[m.Role] == nil:
		return fmt.Errorf("role is %.40q; use viewer, reviewer, engineer or admin", m.Role)
	case len(m.Projects) == 0:
		return errors.New(`name the projects, as in projects: [default], or write projects: ["*"] for all`)
	}
	for _, project := range m.Projects {
		if err := checkProject(project); err != nil {
			return err
		}
	}
	return nil
}

func (c Config) check() error {
	if (c.OIDC == nil) != (len(c.Members) == 0) {
		return errors.New("oidc and members go together: the provider says who someone is, and members what they may do")
	}
	for i, m := range c.Members {
		if err := m.check(); err != nil {
			return fmt.Errorf("members[%d]: %w", i, err)
		}
	}
	if c.OIDC == nil {
		return nil
	}
	issuer, err := url.Parse(c.OIDC.Issuer)
	if err != nil || issuer.Host == "" || c.OIDC.ClientID == "" {
		return errors.New("oidc needs an issuer, such as https://accounts.example.com, and a client_id")
	}
	if ip, _ := netip.ParseAddr(issuer.Hostname()); issuer.Scheme != "https" && !ip.IsLoopback() && issuer.Hostname() != "localhost" {
		return errors.New("oidc.issuer must start with https://, unless it is on loopback")
	}
	return nil
}
