package client

import (
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/importer"
	"github.com/backstep-dev/backstep/internal/labelled"
)

func TestImportedTranscriptsAreGradedAsTheGradeRouteGradesThem(t *testing.T) {
	t.Parallel()
	runs := labelled.Load(t)
	b := newBackend(t)
	var records, ids []string
	for _, run := range runs {
		record := canon.Marshal(run)
		for read := range importer.Read(strings.NewReader(record)) {
			must(t, read.Err)
			records, ids = append(records, record), append(ids, read.Request.Traces[0].String())
			break
		}
	}
	summary := b.importing("", filepath.Join(folder(t, "runs", strings.Join(records, "\n")), "runs")).succeeded(t)
	expect(t, "475 runs were imported: "+summary, strings.HasPrefix(summary, "Imported 475 runs"), true)

	// A stored run's steps have ids of their own, and no place in a transcript.
	places := regexp.MustCompile(`"(step_id|message_index)": ?[^,}]+,? ?`)
	for i, record := range records {
		reference := `"reference":` + gjson.Get(record, "reference").Raw
		got := b.rest(http.MethodPost, "/runs/"+ids[i]+":grade", "{"+reference+"}")
		want := b.rest(http.MethodPost, "/grade", `{"transcript":`+record+","+reference+"}")
		comparable := func(reply string) string {
			return strings.NewReplacer(", }", "}", ",}", "}").Replace(places.ReplaceAllString(reply, ""))
		}
		expect(t, "the grades of "+runs[i].ID, comparable(got), comparable(want))
	}
}
