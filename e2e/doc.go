// Package e2e tests the built binaries, with real ClickHouse, real exporters and a real browser.
package e2e
