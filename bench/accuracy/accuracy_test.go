package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/backstep-dev/backstep/internal/labelled"
)

func TestWilsonsInterval(t *testing.T) {
	for want, counts := range map[string][2]int{"0.0000 0.2775": {0, 10}, "0.4038 0.5962": {50, 100}} {
		if low, high := wilson(counts[0], counts[1]); fmt.Sprintf("%.4f %.4f", low, high) != want {
			t.Errorf("%v gives %f to %f, want %s", counts, low, high, want)
		}
	}
}

func TestTheGradersMeetTheirTargets(t *testing.T) {
	runs, err := gradeAll(labelled.Load(t))
	if err != nil {
		t.Fatal(err)
	}
	bare := tallyOf(runs, view(alone).fails)
	if successful := bare.falseAlarms + bare.cleared; bare.falseAlarms*100 > 2*successful {
		t.Errorf("%d of %d successful runs fail, which leaves no margin under 3%%", bare.falseAlarms, successful)
	}
	if failed := bare.caught + bare.missed; bare.caught*100 < 15*failed {
		t.Errorf("%d of %d failed runs are caught, which is under 15%%", bare.caught, failed)
	}
	if f1 := tallyOf(where(runs, gradedRun.hasWholeReference), view(unordered).fails).f1(); f1 < 0.965 {
		t.Errorf("with the reference, F1 is %.3f", f1)
	}
	if tables := report(runs); !strings.Contains(tables, "| All | "+share(bare.caught, bare.caught+bare.missed)) {
		t.Errorf("the report lacks the total:\n%s", tables)
	}
}
