package replay_test

import (
	"testing"

	"go.opentelemetry.io/collector/pdata/pcommon"

	"github.com/backstep-dev/backstep/internal/dialect"
	"github.com/backstep-dev/backstep/internal/redact"
	"github.com/backstep-dev/backstep/internal/replay"
)

func TestATestOfARedactedRunNeedsNoKey(t *testing.T) {
	r, err := redact.New(redact.Config{Settings: redact.Settings{Emails: new(true)}}, nil)
	equal(t, err, nil)
	r.SetKey([]byte("a key for tests"))
	const system = "Escalate to desk@shop.io. "
	spans, trace := dialect.Encode(recordProgram(t, &program{system: system}, "Look up ann@shop.io"), pcommon.TraceID{1}), &dialect.Trace{}
	r.Traces("p", spans)
	trace.Add(spans)
	run := dialect.Assemble(trace, dialect.Options{})
	test := func(system string) error {
		session, err := replay.Test{}.Start(t.Context(), run, replay.World{})
		equal(t, err, nil)
		_, err = drive(t, &program{system: system}, session)
		return err
	}
	equal(t, test(system), nil)
	failsWith(t, test("Escalate to nobody. "), "/messages/0/content")
	failsWith(t, test("Escalate to "+r.Text("p", "ann@shop.io")+". "), "/messages/0/content")
}
