package importer

import (
	"slices"
	"testing"

	"go.opentelemetry.io/collector/pdata/pcommon"
	"go.opentelemetry.io/collector/pdata/plog"
)

func TestASpoolKeepsRepeatedMessagesAndDropsResends(t *testing.T) {
	id := pcommon.TraceID{1}
	var spool Spool
	defer spool.Close()
	for _, bodies := range [][]string{{"yes", "no", "yes"}, {"yes", "no", "yes"}, {"no", "more"}} {
		logs := plog.NewLogs()
		records := logs.ResourceLogs().AppendEmpty().ScopeLogs().AppendEmpty().LogRecords()
		records.AppendEmpty().Body().SetStr("of no trace")
		for _, body := range bodies {
			record := records.AppendEmpty()
			record.SetTraceID(id)
			record.Body().SetStr(body)
		}
		body, _ := new(plog.ProtoMarshaler).MarshalLogs(logs)
		if _, withoutIDs, err := spool.Add(&Request{Logs: true, Body: body}); withoutIDs != 0 || err != nil {
			t.Fatal(withoutIDs, err)
		}
	}
	trace, err := spool.Trace(id)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, log := range trace.OrderedLogs() {
		got = append(got, log.Body().Str())
	}
	if slices.Sort(got); !slices.Equal(got, []string{"more", "no", "yes", "yes"}) {
		t.Errorf("the records are %q", got)
	}
}
