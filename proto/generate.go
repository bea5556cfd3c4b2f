// Package proto holds the definition of Backstep's API. The generated client is in backstep/v1.
package proto

//go:generate go tool -modfile=../tools/buf/go.mod buf generate
