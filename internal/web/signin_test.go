package web

import "testing"

func TestSigningInLeadsToNoOtherSite(t *testing.T) {
	for next, want := range map[string]string{
		"/runs?q=a+b": "/runs?q=a+b", "": "/", "//a.invalid": "/", `/\a.invalid`: "/", "/\t/a.invalid": "/", "https://a.invalid": "/", "javascript:x": "/",
	} {
		if got := ownAddress(next); got != want {
			t.Errorf("%q leads to %q", next, got)
		}
	}
}
