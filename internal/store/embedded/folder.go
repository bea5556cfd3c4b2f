package embedded

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"text/template"
	"time"
)

// What the data folder holds.
const (
	dataDir      = "clickhouse"
	configFile   = "config.xml"
	usersFile    = "users.xml"
	passwordFile = "password"
	versionFile  = "version"
	historyFile  = "history"
	serverLock   = "server.lock" // held by the parent
	engineLock   = "engine.lock" // held by the child
)

var (
	//go:embed *.tmpl
	templateFiles embed.FS
	templates     = template.Must(template.ParseFS(templateFiles, "*.tmpl"))

	errLocked = errors.New("another process holds the lock")
)

// A folder is the absolute path of a data folder.
type folder string

func (f folder) path(name string) string { return filepath.Join(string(f), name) }

// lock waits up to patience for the named lock. The lock belongs to the open file, so a child can
// inherit it, and the system releases it however its holder dies.
func (f folder) lock(ctx context.Context, name string, patience time.Duration) (*os.File, error) {
	file, err := os.OpenFile(f.path(name), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(patience)
	for {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		switch {
		case err == nil:
			return file, nil
		case !errors.Is(err, syscall.EWOULDBLOCK):
			err = fmt.Errorf("lock %s: %w", file.Name(), err)
		case time.Now().After(deadline):
			err = errLocked
		default:
			err = sleep(ctx, 10*time.Millisecond)
		}
		if err != nil {
			_ = file.Close()
			return nil, err
		}
	}
}

func (f folder) freeBytes() (int64, error) {
	var stat syscall.Statfs_t
	if err := syscall.Statfs(string(f), &stat); err != nil {
		return 0, fmt.Errorf("read the free space of %s: %w", f, err)
	}
	return int64(stat.Bavail * uint64(stat.Bsize)), nil //nolint:gosec // A disk holds less than 8 EiB.
}

// password returns the folder's password, which it makes on first use.
func (f folder) password() (string, error) {
	saved, err := os.ReadFile(f.path(passwordFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	if password := strings.TrimSpace(string(saved)); password != "" {
		// A copied or restored folder may have lost its modes.
		return password, os.Chmod(f.path(passwordFile), 0o600)
	}
	password := rand.Text()
	return password, f.write(passwordFile, []byte(password+"\n"))
}

func (f folder) configure(o Options, password string) error {
	memory, shareOfRAM := o.MaxMemory, 0.9
	if memory == 0 {
		memory, shareOfRAM = defaultMaxMemory, 0.6
	}
	values := map[string]any{
		"UsersFile":      f.path(usersFile),
		"User":           user,
		"PasswordDigest": fmt.Sprintf("%x", sha256.Sum256([]byte(password))),
		"MinFreeDisk":    o.MinFreeDisk,
		"MaxMemory":      memory,
		"MaxShareOfRAM":  shareOfRAM,
		"MergeMemory":    memory / 4,
		"CacheSize":      memory / 64,
		"Caches": []string{
			"mark_cache_size", "index_mark_cache_size", "primary_index_cache_size",
			"uncompressed_cache_size", "compiled_expression_cache_size",
			"text_index_tokens_cache_size", "text_index_header_cache_size", "text_index_postings_cache_size",
		},
	}
	for _, name := range []string{configFile, usersFile} {
		var content bytes.Buffer
		if err := templates.ExecuteTemplate(&content, name+".tmpl", values); err != nil {
			return err
		}
		if err := f.write(name, content.Bytes()); err != nil {
			return err
		}
	}
	return nil
}

// write replaces a private file. It leaves an unchanged one alone, so that a start needs no free space.
func (f folder) write(name string, content []byte) error {
	path := f.path(name)
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, content) { //nolint:gosec // The path is in the data folder.
		return nil
	}
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600) //nolint:gosec // The path is in the data folder.
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
