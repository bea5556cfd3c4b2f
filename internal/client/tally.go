package client

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode"

	"go.opentelemetry.io/collector/pdata/pcommon"
)

// origin is where a record is. Its line is 0 for a file as a whole.
type origin struct {
	file string
	line int
}

func (o origin) String() string {
	if o.line == 0 {
		return o.file
	}
	return fmt.Sprint(o.file, ":", o.line)
}

// tally counts an import, and reports its faults as they are found.
type tally struct {
	// files and skipped are counted by the one goroutine that reads.
	files, skipped int

	mu               sync.Mutex
	out              io.Writer
	runs             map[pcommon.TraceID]struct{}
	spans, logs, bad int
}

func newTally(out io.Writer) *tally {
	return &tally{out: out, runs: map[pcommon.TraceID]struct{}{}}
}

func (t *tally) say(from origin, message string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	clearProgress(t.out)
	fmt.Fprintln(t.out, printable(from.String()+": "+message))
}

// clearProgress takes the bar off a terminal's line. It is drawn again below what is written next.
func clearProgress(out io.Writer) {
	if isTerminal(out) {
		fmt.Fprint(out, "\r\x1b[K")
	}
}

// printable keeps a file's name or content from acting on the terminal.
func printable(message string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, message)
}

func (t *tally) skip(file, reason string) {
	t.skipped++
	t.say(origin{file: file}, "skipped: "+reason)
}

func (t *tally) reject(from origin, err error) {
	t.say(from, err.Error())
	t.mu.Lock()
	defer t.mu.Unlock()
	t.bad++
}

func (t *tally) commit(parts []part, records int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if parts[0].Logs {
		t.logs += records
		return
	}
	t.spans += records
	for _, p := range parts {
		for _, id := range p.Traces {
			t.runs[id] = struct{}{}
		}
	}
}

func (t *tally) summary() string {
	records, files := count(t.spans, "span"), count(t.files, "file")
	if t.logs > 0 {
		records += ", " + count(t.logs, "log record")
	}
	if t.skipped > 0 {
		files += fmt.Sprintf(" (%d skipped)", t.skipped)
	}
	return fmt.Sprintf("Imported %s (%s) from %s, with %s.", count(len(t.runs), "run"), records, files, count(t.bad, "bad record"))
}
