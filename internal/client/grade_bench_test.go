package client

import (
	"io"
	"path/filepath"
	"testing"

	"github.com/backstep-dev/backstep/internal/labelled"
	"github.com/backstep-dev/backstep/internal/prices"
)

func BenchmarkGradeTheLabelledRuns(b *testing.B) {
	files, _ := filepath.Glob(filepath.Join(labelled.Dir(b), "*.jsonl.gz"))
	b.ReportAllocs()
	for b.Loop() {
		if status, err := (&Grade{Files: files, Format: "text"}).run(b.Context(), nil, prices.New(nil), nil, io.Discard, io.Discard); status != exitFailed {
			b.Fatal(status, err)
		}
	}
}
