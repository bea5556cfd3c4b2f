// Package proto holds the definition of Backstep's API. The generated client is in backstep/v1.
package proto

//go:generate ../.ci/tool buf generate
