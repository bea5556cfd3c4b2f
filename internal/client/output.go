package client

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/gzip"
)

// writeWhole gives write the file at path, or stdout for "-". A file appears, or replaces the one
// that was there, only once write has succeeded.
func writeWhole(path string, stdout io.Writer, write func(io.Writer) error) error {
	if path == "-" {
		return write(stdout)
	}
	if strings.EqualFold(filepath.Ext(path), ".gz") {
		plain := write
		write = func(out io.Writer) error {
			compressed := gzip.NewWriter(out)
			return cmp.Or(plain(compressed), compressed.Close())
		}
	}
	existing, err := os.Stat(path)
	if err == nil && !existing.Mode().IsRegular() {
		// A pipe or a device must not be replaced.
		file, err := os.OpenFile(path, os.O_WRONLY, 0) //nolint:gosec // The user named it.
		if err != nil {
			return err
		}
		return cmp.Or(write(file), file.Close())
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".backstep-export-*")
	if err != nil {
		return fmt.Errorf("%s: %w", path, withoutPath(err))
	}
	defer os.Remove(file.Name())
	if existing != nil {
		err = file.Chmod(existing.Mode().Perm())
	}
	if err := cmp.Or(err, write(file), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
