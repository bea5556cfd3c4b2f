package embedded

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha512"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/klauspost/compress/gzip"
	"github.com/schollz/progressbar/v3"
)

const (
	libraryName    = "libchdb.so"
	libraryVersion = "26.7.3-stable.1"

	otherSources = "use the release archive, which includes the engine; name a " + libraryName +
		" with --engine; or use your own ClickHouse with --clickhouse"
)

// A release is the npm package that holds the library for one platform.
type release struct {
	name string
	// integrity is the archive's pinned digest. If empty, the digest that npm reports is used.
	integrity string
}

var releases = map[string]release{
	"linux/amd64": {
		name:      "@chdb/lib-linux-x64-gnu",
		integrity: "sha512-XP97mMqnc5tZpKQywR8N7cLTsHNiTmHr30pC5mzo3jWmukjKn2IBa60c2B/gWUNcuFjOMjWoorQICCqBVj5wpw==",
	},
	"linux/arm64":  {name: "@chdb/lib-linux-arm64-gnu"},
	"darwin/arm64": {name: "@chdb/lib-darwin-arm64"},
	"darwin/amd64": {name: "@chdb/lib-darwin-x64"},
}

// findLibrary returns the absolute path of the engine's library: the one named, else the one
// beside the executable, else the one in the user's cache, which it fills on first use.
func findLibrary(ctx context.Context, named string, progress io.Writer) (string, error) {
	if named != "" {
		info, err := os.Stat(named)
		if err != nil {
			return "", fmt.Errorf("--engine: %w", err)
		}
		if info.IsDir() {
			return "", fmt.Errorf("--engine: %s is a folder; name the %s file itself", named, libraryName)
		}
		return filepath.Abs(named)
	}
	if path, ok := shippedLibrary(); ok {
		return path, nil
	}
	return FetchLibrary(ctx, runtime.GOOS+"/"+runtime.GOARCH, progress)
}

// FetchLibrary returns the path, in the user's cache, of the library for a platform such as linux/amd64.
func FetchLibrary(ctx context.Context, platform string, progress io.Writer) (string, error) {
	r, ok := releases[platform]
	if !ok {
		return "", fmt.Errorf("there is no embedded engine for %s: use your own ClickHouse with --clickhouse", platform)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find a cache folder for the engine: %w; %s", err, otherSources)
	}
	path, err := r.install(ctx, filepath.Join(cache, "backstep", "engine", libraryVersion, filepath.Base(r.name)), progress)
	if err != nil {
		return "", fmt.Errorf("get the engine: %w\nOther ways: %s", err, otherSources)
	}
	return path, nil
}

func shippedLibrary() (string, bool) {
	exe, err := os.Executable()
	if err == nil {
		exe, err = filepath.EvalSymlinks(exe)
	}
	path := filepath.Join(filepath.Dir(exe), libraryName)
	return path, err == nil && exists(path)
}

// install makes sure that dir holds the library. Several processes may call it at once;
// the library appears under its name only when it is whole and verified.
func (r release) install(ctx context.Context, dir string, progress io.Writer) (string, error) {
	path := filepath.Join(dir, libraryName)
	if exists(path) {
		return path, nil
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, "install.lock"))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		fmt.Fprintln(progress, "Waiting for another process that is fetching the engine.")
		_, err = lock.TryLockContext(ctx, 100*time.Millisecond)
	}
	if err != nil {
		return "", fmt.Errorf("lock %s: %w", dir, err)
	}
	defer lock.Close()
	if exists(path) {
		return path, nil
	}

	// The name is fixed so that each attempt clears what a killed one left.
	work := filepath.Join(dir, "partial")
	if err := errors.Join(os.RemoveAll(work), os.Mkdir(work, 0o700)); err != nil {
		return "", err
	}
	defer os.RemoveAll(work)

	fmt.Fprintf(progress, "Fetching ClickHouse (%s, about 180 MB) with npm, once, into %s\n", r.name, dir)
	archive, integrity, err := r.download(ctx, work)
	if err != nil {
		return "", err
	}
	if r.integrity != "" {
		integrity = r.integrity
	}
	if err := verify(archive, integrity); err != nil {
		return "", err
	}
	unpacked := filepath.Join(work, libraryName)
	if err := unpack(ctx, archive, unpacked, progress); err != nil {
		return "", fmt.Errorf("unpack %s: %w", r.name, err)
	}
	return path, os.Rename(unpacked, path)
}

// download leaves the registry, proxy and credentials to the user's own npm settings.
func (r release) download(ctx context.Context, dir string) (archive, integrity string, err error) {
	cmd := exec.CommandContext(ctx, "npm", "pack", "--json", "--ignore-scripts", "--prefer-offline", //nolint:gosec // The name is one of our constants.
		"--pack-destination", dir, r.name+"@"+libraryVersion)
	cmd.Dir = dir
	cmd.WaitDelay = time.Second
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return "", "", errors.New("npm, which fetches it, is not installed")
	case ctx.Err() != nil:
		return "", "", ctx.Err()
	case err != nil:
		return "", "", fmt.Errorf("npm pack %s: %w: %s", r.name, err, strings.TrimSpace(stderr.String()))
	}
	var packed []struct{ Integrity string }
	if err := json.Unmarshal(out, &packed); err != nil || len(packed) != 1 {
		return "", "", fmt.Errorf("npm pack %s: unexpected output %.200q", r.name, out)
	}
	name := strings.NewReplacer("@", "", "/", "-").Replace(r.name) + "-" + libraryVersion + ".tgz"
	return filepath.Join(dir, name), packed[0].Integrity, nil
}

func verify(archive, want string) error {
	f, err := os.Open(archive) //nolint:gosec // The path is in the engine's cache.
	if err != nil {
		return err
	}
	defer f.Close()
	digest := sha512.New()
	if _, err := io.Copy(digest, f); err != nil {
		return err
	}
	if got := "sha512-" + base64.StdEncoding.EncodeToString(digest.Sum(nil)); got != want {
		return fmt.Errorf("%s has the digest %s, not the expected %s", filepath.Base(archive), got, want)
	}
	return nil
}

func unpack(ctx context.Context, archive, dest string, progress io.Writer) error {
	f, err := os.Open(archive) //nolint:gosec // The path is in the engine's cache.
	if err != nil {
		return err
	}
	defer f.Close()
	unzipped, err := gzip.NewReader(f)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = f.Close() })()
	entries := tar.NewReader(unzipped)
	for {
		entry, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("it holds no %s", libraryName)
		}
		if err != nil {
			return err
		}
		if entry.Name != "package/"+libraryName {
			continue
		}
		out, err := os.Create(dest) //nolint:gosec // The path is in the engine's cache.
		if err != nil {
			return err
		}
		bar := progressbar.NewOptions64(entry.Size,
			progressbar.OptionSetWriter(progress),
			progressbar.OptionSetDescription("Unpacking"),
			progressbar.OptionThrottle(250*time.Millisecond))
		_, err = io.CopyN(io.MultiWriter(out, bar), entries, entry.Size)
		fmt.Fprintln(progress)
		return errors.Join(ctx.Err(), err, out.Sync(), out.Close())
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
