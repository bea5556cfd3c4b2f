package embedded

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
)

const smallLibrary = "a small library"

// serveRelease points the real npm at a registry on loopback that holds one small release.
func serveRelease(t *testing.T) release {
	t.Helper()
	if _, err := exec.LookPath("npm"); err != nil {
		t.Skip("this test needs npm")
	}
	const name = "@example/engine"
	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	for _, file := range [][2]string{
		{"package.json", fmt.Sprintf(`{"name":%q,"version":%q}`, name, libraryVersion)},
		{libraryName, smallLibrary},
	} {
		must(t, files.WriteHeader(&tar.Header{Name: "package/" + file[0], Mode: 0o644, Size: int64(len(file[1]))}))
		_, err := io.WriteString(files, file[1])
		must(t, err)
	}
	must(t, errors.Join(files.Close(), zipped.Close()))
	digest := sha512.Sum512(archive.Bytes())
	integrity := "sha512-" + base64.StdEncoding.EncodeToString(digest[:])

	registry := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/" + name:
			fmt.Fprintf(w, `{"name":%[1]q,"versions":{%[2]q:{"name":%[1]q,"version":%[2]q,
				"dist":{"tarball":"http://%[3]s/engine.tgz","integrity":%[4]q}}}}`, name, libraryVersion, r.Host, integrity)
		case "/engine.tgz":
			_, _ = w.Write(archive.Bytes())
		default:
			http.NotFound(w, r)
		}
	}))
	t.Cleanup(registry.Close)
	for setting, value := range map[string]string{
		"registry": registry.URL, "cache": t.TempDir(), "userconfig": os.DevNull,
		"noproxy": host, "offline": "false", "update_notifier": "false",
	} {
		t.Setenv("npm_config_"+setting, value)
		t.Setenv("NPM_CONFIG_"+strings.ToUpper(setting), value)
	}
	return release{name: name, integrity: integrity}
}

func wantInstalled(t *testing.T, dir string, want bool) {
	t.Helper()
	got, err := os.ReadFile(filepath.Join(dir, libraryName))
	if (err == nil) != want || want && string(got) != smallLibrary {
		t.Errorf("the cache holds %q (%v); want a library: %v", got, err, want)
	}
	if exists(filepath.Join(dir, "partial")) {
		t.Error("the download was left behind")
	}
}

func TestInstall(t *testing.T) {
	r := serveRelease(t)

	t.Run("once for concurrent callers", func(t *testing.T) {
		dir := t.TempDir()
		must(t, os.MkdirAll(filepath.Join(dir, "partial", "left by a killed attempt"), 0o700))
		var progress tail
		var callers errgroup.Group
		for range 3 {
			callers.Go(func() error {
				_, err := r.install(t.Context(), dir, &progress)
				return err
			})
		}
		must(t, callers.Wait())
		wantInstalled(t, dir, true)
		if got := progress.String(); strings.Count(got, "Fetching") != 1 || !strings.Contains(got, "100%") {
			t.Errorf("the progress shown was %q", got)
		}
	})

	t.Run("with npm's digest when none is pinned", func(t *testing.T) {
		dir := t.TempDir()
		_, err := release{name: r.name}.install(t.Context(), dir, io.Discard)
		must(t, err)
		wantInstalled(t, dir, true)
	})

	t.Run("not with another digest than the pinned one", func(t *testing.T) {
		dir := t.TempDir()
		_, err := release{name: r.name, integrity: "sha512-other"}.install(t.Context(), dir, io.Discard)
		wantError(t, err, r.integrity, "not the expected sha512-other")
		wantInstalled(t, dir, false)
	})

	t.Run("reports npm's failure", func(t *testing.T) {
		_, err := release{name: "@example/absent"}.install(t.Context(), t.TempDir(), io.Discard)
		wantError(t, err, "npm pack @example/absent", "404")
	})
}

func TestWithoutNPM(t *testing.T) {
	for _, name := range []string{"PATH", "HOME", "XDG_CACHE_HOME"} {
		t.Setenv(name, t.TempDir())
	}
	_, err := findLibrary(t.Context(), "", io.Discard)
	wantError(t, err, "npm", "not installed", "release archive", "--engine", "--clickhouse")

	self, err := os.Executable()
	must(t, err)
	self, err = filepath.EvalSymlinks(self)
	must(t, err)
	shipped := filepath.Join(filepath.Dir(self), libraryName)
	f, err := os.OpenFile(shipped, os.O_CREATE|os.O_EXCL, 0o600)
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(f.Close(), os.Remove(shipped))) })
	for named, want := range map[string]string{"": shipped, self: self} {
		if got, err := findLibrary(t.Context(), named, io.Discard); got != want {
			t.Errorf("findLibrary(%q) = %q, %v; want %q", named, got, err, want)
		}
	}
}
