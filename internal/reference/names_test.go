package main

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestNoReleasedNameIsGone(t *testing.T) {
	released, err := os.ReadFile(root + "/testdata/released/names.txt")
	if err != nil {
		t.Fatal(err)
	}
	present, err := names()
	if err != nil {
		t.Fatal(err)
	}
	for name := range strings.Lines(string(released)) {
		if name = strings.TrimSpace(name); !slices.Contains(present, name) {
			t.Errorf("%s has been released, and must keep working", name)
		}
	}
}
