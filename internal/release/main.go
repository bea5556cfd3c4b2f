// Release fills a folder with what one platform's archive or image holds. Run it from the repository's root.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/backstep-dev/backstep/internal/store/embedded"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: release OS/ARCH FOLDER")
	}
	if err := stage(context.Background(), os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func stage(ctx context.Context, platform, dir string) error {
	library, err := embedded.FetchLibrary(ctx, platform, os.Stderr)
	if err != nil {
		return err
	}
	goFor := func(args ...string) ([]byte, error) {
		system, architecture, _ := strings.Cut(platform, "/")
		cmd := exec.CommandContext(ctx, "go", args...) //nolint:gosec // The arguments are ours.
		cmd.Env, cmd.Stderr = append(os.Environ(), "GOOS="+system, "GOARCH="+architecture, "CGO_ENABLED=0"), os.Stderr
		return cmd.Output()
	}
	if _, err := goFor("build", "-trimpath", "-ldflags=-s -w", "-o", dir+"/", "./cmd/..."); err != nil {
		return fmt.Errorf("build: %w", err)
	}
	licences, err := thirdPartyLicences(ctx, goFor)
	if err != nil {
		return err
	}
	return errors.Join(write(dir, "THIRD_PARTY_LICENSES", strings.NewReader(licences)), copyInto(dir, library), copyInto(dir, "LICENSE"))
}

func copyInto(dir, path string) error {
	file, err := os.Open(path) //nolint:gosec // The path is ours.
	if err != nil {
		return err
	}
	defer file.Close()
	return write(dir, filepath.Base(path), file)
}

// write makes a file that every user can read.
func write(dir, name string, content io.Reader) error {
	file, err := os.Create(filepath.Join(dir, name)) //nolint:gosec // The caller named the folder.
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(0o644), file.Close())
}
