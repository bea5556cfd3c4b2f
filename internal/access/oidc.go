package access

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// CallbackPath is where the provider sends people back to.
	CallbackPath = "/sign-in/callback"

	// The attempt's cookie ties the provider's answer to the browser that asked.
	attemptCookie   = "backstep-sign-in"
	attemptLifetime = 10 * time.Minute
	providerTimeout = 15 * time.Second
)

// provider is found at the first sign-in, so that the server starts while it is down.
type provider struct {
	OIDC
	secret string
	client *http.Client
	found  atomic.Pointer[oidc.Provider]
}

func newProvider(c Config, getenv func(string) string) (*provider, error) {
	if err := c.check(); err != nil {
		return nil, fmt.Errorf("auth: %w", err)
	} else if c.OIDC == nil {
		return nil, nil //nolint:nilnil // OIDC is optional.
	}
	p := &provider{OIDC: *c.OIDC, client: &http.Client{Timeout: providerTimeout}}
	if p.ClientSecretEnv != "" {
		if p.secret = strings.TrimSpace(getenv(p.ClientSecretEnv)); p.secret == "" {
			return nil, errors.New("auth: the variable that oidc.client_secret_env names is not set")
		}
	}
	return p, nil
}

// HasProvider reports whether people can sign in by OIDC.
func (g *Gate) HasProvider() bool { return g.provider != nil }

func (g *Gate) providerError(err error) error {
	g.options.Logger.Warn("a sign-in failed at the provider", "error", err)
	return status.Error(codes.Unavailable, "the identity provider did not confirm the sign-in; the server's log has the cause")
}

func (g *Gate) flow(ctx context.Context, r *http.Request) (*oidc.Provider, *oauth2.Config, error) {
	p := g.provider
	if p == nil {
		return nil, nil, status.Error(codes.NotFound, "this server has no identity provider; sign in with a key")
	}
	if p.found.Load() == nil {
		found, err := oidc.NewProvider(oidc.ClientContext(ctx, p.client), p.Issuer)
		if err != nil {
			return nil, nil, g.providerError(err)
		}
		p.found.Store(found)
	}
	// The provider refuses an address that is not registered with it, so the Host header can be taken.
	here := "http://" + r.Host
	if g.isSecure(r) {
		here = "https://" + r.Host
	}
	return p.found.Load(), &oauth2.Config{
		ClientID: p.ClientID, ClientSecret: p.secret, Endpoint: p.found.Load().Endpoint(),
		RedirectURL: strings.TrimSuffix(cmp.Or(g.options.PublicURL, here), "/") + CallbackPath,
		Scopes:      append([]string{oidc.ScopeOpenID, "email", "profile"}, p.Scopes...),
	}, nil
}

// BeginSignIn returns the provider's address to send the browser to. [Gate.FinishSignIn] gives next back.
func (g *Gate) BeginSignIn(w http.ResponseWriter, r *http.Request, next string) (string, error) {
	_, flow, err := g.flow(r.Context(), r)
	if err != nil {
		return "", err
	}
	state, nonce, verifier := rand.Text(), rand.Text(), oauth2.GenerateVerifier()
	attempt := url.Values{"state": {state}, "nonce": {nonce}, "verifier": {verifier}}
	// A browser drops a cookie of over 4 KiB.
	if len(url.QueryEscape(next)) < 3<<10 {
		attempt.Set("next", next)
	}
	g.setCookie(w, r, attemptCookie, attempt.Encode(), attemptLifetime)
	return flow.AuthCodeURL(state, oidc.Nonce(nonce), oauth2.S256ChallengeOption(verifier)), nil
}

// FinishSignIn takes the provider's answer, and begins a session.
func (g *Gate) FinishSignIn(w http.ResponseWriter, r *http.Request) (next string, _ error) {
	attempt, _ := url.ParseQuery(g.cookie(r, attemptCookie)) // A damaged one has no state.
	answer, budget := r.URL.Query(), g.credentials.budget(r.RemoteAddr)
	g.setCookie(w, r, attemptCookie, "", -time.Second)
	switch {
	case attempt.Get("state") == "" || attempt.Get("state") != answer.Get("state"):
		return "", status.Error(codes.Unauthenticated, "that sign-in was not begun in this browser, or took over 10 minutes; try again")
	case answer.Has("error"):
		return "", status.Errorf(codes.Unauthenticated, "the identity provider refused: %.80q", answer.Get("error"))
	case budget.Tokens() < 1:
		return "", errTooManyFailures
	}
	p, err := g.redeem(r, answer.Get("code"), attempt)
	if err != nil {
		budget.Reserve()
		return "", err
	}
	return attempt.Get("next"), g.beginSession(w, r, g.options.Config.identityOf(p), &credential{Person: p})
}

func (g *Gate) redeem(r *http.Request, code string, attempt url.Values) (*person, error) {
	found, flow, err := g.flow(r.Context(), r)
	if err != nil {
		return nil, err
	}
	ctx := oidc.ClientContext(r.Context(), g.provider.client)
	tokens, err := flow.Exchange(ctx, code, oauth2.VerifierOption(attempt.Get("verifier")))
	if refused, isAnswer := errors.AsType[*oauth2.RetrieveError](err); isAnswer {
		// Its text may quote the client's secret.
		return nil, g.providerError(fmt.Errorf("its token endpoint answered %s, %.60q", refused.Response.Status, refused.ErrorCode))
	} else if err != nil {
		return nil, g.providerError(err)
	}
	raw, _ := tokens.Extra("id_token").(string)
	token, err := found.Verifier(&oidc.Config{ClientID: flow.ClientID}).Verify(ctx, raw)
	var claims map[string]any
	if err == nil {
		err = token.Claims(&claims)
	}
	if err != nil || token.Nonce != attempt.Get("nonce") || token.Subject == "" {
		return nil, g.providerError(cmp.Or(err, errors.New("the token has no subject, or is for another attempt")))
	}
	return personOf(token.Subject, claims, cmp.Or(g.provider.GroupsClaim, "groups")), nil
}

func personOf(subject string, claims map[string]any, groupsClaim string) *person {
	p := &person{Subject: subject}
	// Some providers write the flag as text, and a lone group without a list.
	if verified := claims["email_verified"]; verified == true || verified == "true" {
		p.Email, _ = claims["email"].(string)
	}
	groups, _ := claims[groupsClaim].([]any)
	for _, group := range append(slices.Clip(groups), claims[groupsClaim]) {
		if name, isText := group.(string); isText {
			p.Groups = append(p.Groups, name)
		}
	}
	return p
}
