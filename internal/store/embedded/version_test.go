package embedded

import (
	"os"
	"testing"
)

func TestOnlyAnOlderOrEqualFolderIsStamped(t *testing.T) {
	const ours = "schema 2\nclickhouse 26.7\n"
	for saved, refused := range map[string]bool{
		ours: false, "schema 1\nclickhouse 25.12\n": false,
		"schema 3\nclickhouse 26.7\n": true, "schema 2\nclickhouse 26.10\n": true, "schema 2\nclickhouse 27.1\n": true, "{}": true,
	} {
		f := folder(t.TempDir())
		must(t, f.write(versionFile, []byte(saved)))
		want := ours
		if err := f.stamp(2); refused {
			wantError(t, err, "upgrade Backstep")
			want = saved
		} else {
			must(t, err)
		}
		if got, err := os.ReadFile(f.path(versionFile)); err != nil || string(got) != want {
			t.Errorf("%q became %q (%v)", saved, got, err)
		}
	}
}
