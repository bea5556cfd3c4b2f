package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
)

type samples []float64

// quantile is by nearest rank, and the median of an even count is the lower one.
func (s samples) quantile(q float64) float64 {
	if len(s) == 0 {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(s))[max(int(math.Ceil(q*float64(len(s))))-1, 0)]
}

func (s samples) String() string {
	switch len(s) {
	case 0:
		return ""
	case 1:
		return figure(s[0])
	}
	return fmt.Sprintf("%s (%s to %s)", figure(s.quantile(0.5)), figure(slices.Min(s)), figure(slices.Max(s)))
}

func figure(value float64) string {
	if value >= 100 {
		return humanize.Comma(int64(math.Round(value)))
	}
	return fmt.Sprintf("%.3g", value)
}

// table has the samples of some measures, in the order in which they first came.
type table struct {
	title         string
	rows, columns []string
	cells         map[[2]string]samples
}

type report struct{ tables []*table }

func (r *report) table(title string) *table {
	i := slices.IndexFunc(r.tables, func(t *table) bool { return t.title == title })
	if i < 0 {
		i, r.tables = len(r.tables), append(r.tables, &table{title: title, cells: map[[2]string]samples{}})
	}
	return r.tables[i]
}

// record adds a sample, and shows it as progress.
func (r *report) record(title, row, column string, value float64) {
	fmt.Fprintf(os.Stderr, "%s, %s: %s: %s\n", title, column, row, figure(value))
	t := r.table(title)
	if !slices.Contains(t.rows, row) {
		t.rows = append(t.rows, row)
	}
	if !slices.Contains(t.columns, column) {
		t.columns = append(t.columns, column)
	}
	t.cells[[2]string{row, column}] = append(t.cells[[2]string{row, column}], value)
}

// print writes Markdown. A table of two columns also gets the ratio of their medians.
func (r *report) print(out io.Writer) {
	line := func(cells ...string) { fmt.Fprintf(out, "| %s |\n", strings.Join(cells, " | ")) }
	for _, t := range r.tables {
		head := append([]string{t.title + ": median (range)"}, t.columns...)
		if len(t.columns) == 2 {
			head = append(head, "ratio")
		}
		line(head...)
		line(slices.Repeat([]string{"---"}, len(head))...)
		for _, row := range t.rows {
			cells := []string{row}
			var medians []float64
			for _, column := range t.columns {
				cell := t.cells[[2]string{row, column}]
				cells, medians = append(cells, cell.String()), append(medians, cell.quantile(0.5))
			}
			if len(medians) == 2 {
				cells = append(cells, strings.TrimPrefix(fmt.Sprintf("%.2fx", medians[1]/medians[0]), "NaNx"))
			}
			line(cells...)
		}
		fmt.Fprintln(out)
	}
}
