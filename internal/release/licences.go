package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/backstep-dev/backstep/internal/store/embedded"
)

var licenceFile = regexp.MustCompile(`(?i)^(licen[cs]e|copying|notice|patents)([.-]|$)|\.LICENSE$`)

type licences struct{ strings.Builder }

func (l *licences) add(title, text string) {
	fmt.Fprintf(l, "%s\n%s\n\n%s\n\n", title, strings.Repeat("=", 80), strings.TrimSpace(text))
}

// addFolder returns how many files it found.
func (l *licences) addFolder(title, dir string) (found int, _ error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if !entry.IsDir() && licenceFile.MatchString(entry.Name()) && filepath.Ext(entry.Name()) != ".go" {
			text, readErr := os.ReadFile(filepath.Join(dir, entry.Name())) //nolint:gosec // It is a file of a dependency.
			l.add(title+": "+entry.Name(), string(text))
			found, err = found+1, errors.Join(err, readErr)
		}
	}
	return found, err
}

// thirdPartyLicences has those of Go, of each module that is linked, of what is embedded, and of the engine.
func thirdPartyLicences(ctx context.Context, goFor func(...string) ([]byte, error)) (string, error) {
	modules, err := goFor("list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}\t{{.Dir}}{{end}}{{end}}", "./cmd/...")
	goRoot, rootErr := goFor("env", "GOROOT")
	if err = errors.Join(err, rootErr); err != nil {
		return "", err
	}
	folders := slices.Compact(slices.Sorted(strings.Lines(string(modules))))
	var all licences
	for _, folder := range append(folders, "Go\t"+string(goRoot), "The dashboard\tinternal/web/static", "The price table\tinternal/prices") {
		title, dir, _ := strings.Cut(strings.TrimSpace(folder), "\t")
		if found, err := all.addFolder(title, dir); err != nil || found == 0 {
			return "", errors.Join(fmt.Errorf("no licence was found for %s in %s", title, dir), err)
		}
	}
	err = all.addEngine(ctx)
	return all.String(), err
}

// addEngine asks this platform's engine, since its package does not list what it links.
func (l *licences) addEngine(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "backstep-release-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	engine, err := embedded.Start(ctx, embedded.Options{Dir: dir, Progress: os.Stderr})
	if err != nil {
		return err
	}
	defer engine.Close()
	options, err := clickhouse.ParseDSN(engine.DSN())
	if err != nil {
		return err
	}
	db := clickhouse.OpenDB(options)
	defer db.Close()
	rows, err := db.QueryContext(ctx, "SELECT library_name, license_type, license_text FROM system.licenses ORDER BY 1")
	if err != nil {
		return err
	}
	defer rows.Close()
	l.add("libchdb.so: chDB and ClickHouse", "Both are under the Apache License 2.0, whose text is in the file LICENSE. The licences of what they link follow.")
	for rows.Next() {
		var name, kind, text string
		if err := rows.Scan(&name, &kind, &text); err != nil {
			return err
		}
		l.add("libchdb.so: "+name+" ("+kind+")", text)
	}
	return rows.Err()
}
