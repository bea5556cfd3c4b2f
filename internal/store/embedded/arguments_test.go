package embedded

import (
	"strings"
	"testing"
)

func TestTheEngineIsGivenNoFileOutsideItsFolder(t *testing.T) {
	for _, argument := range (&Engine{folder: "/data"}).arguments(ports{}) {
		if _, path, _ := strings.Cut(argument, "="); strings.HasPrefix(path, "/") && !strings.HasPrefix(path, "/data/") {
			t.Errorf("it is given %s", argument)
		}
	}
}
