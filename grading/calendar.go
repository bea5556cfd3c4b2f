package grading

import (
	"iter"
	"math"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/backstep-dev/backstep/internal/memo"
)

// calendar holds what a run's models were told of dates. People give dates in too many ways to
// compute the one meant, so it asks only whether a date could follow from what was said.
type calendar struct {
	// days and years map each that was named to the first place where it was.
	days  map[time.Time]int
	years map[int]int
	// spoken is the first place at which a date was given in words or in an unknown order, and
	// dated the first at which any year was.
	spoken func() int
	dated  int
	start  time.Time
}

var (
	writtenDay  = regexp.MustCompile(`\d{4}-\d\d-\d\d`)
	writtenYear = regexp.MustCompile(`\b(?:19|20)\d\d\b`)
	// spokenDate is English, but for the figures. A text that is not plain ASCII may say anything.
	spokenDate = regexp.MustCompile(`(?i)\b(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|june?|july?|aug(?:ust)?|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?` +
		`|may \d|\d(?:st|nd|rd|th)?(?: of)? may|in may)|\d(?:st|nd|rd|th)\b|\b\d{1,4}[/.]\d{1,2}[/.]\d{1,4}\b|\b\d{1,2}/\d{1,2}\b|\b1\d{9}(?:\d{3})?\b`)
	relativeDate = regexp.MustCompile(`(?i)\b(?:today|tonight|tomorrow|yesterday|now|(?:mon|tues|wednes|thurs|fri|satur|sun)days?|days?|nights?|weeks?|weekend|months?|quarter|q[1-4]|years?|ytd` +
		`|christmas|easter|thanksgiving|summer|winter|spring|autumn|recent(?:ly)?|latest|earliest|soon(?:est)?|asap|(?:19|20)\d\d)\b`)
)

func newCalendar(texts []given, start time.Time) *calendar {
	c := &calendar{days: map[time.Time]int{}, years: map[int]int{}, dated: math.MaxInt, start: start}
	for _, g := range texts {
		for figures := range figuresIn(g.text) {
			for _, written := range writtenDay.FindAllString(figures, -1) {
				if day, err := time.Parse(time.DateOnly, written); err == nil && c.days[day] == 0 {
					c.days[day] = g.place + 1
				}
			}
			for _, written := range writtenYear.FindAllString(figures, -1) {
				if year, _ := strconv.Atoi(written); c.years[year] == 0 {
					c.years[year], c.dated = g.place+1, min(c.dated, g.place)
				}
			}
		}
	}
	c.spoken = sync.OnceValue(func() int {
		for _, g := range texts {
			speaks := speaksOfDate
			if g.standing {
				speaks = standingSpeaksOfDate
			}
			if g.fromUser && (relativeDate.MatchString(g.text) || mayBeForeign(g.text) || spokenDate.MatchString(g.text)) || !g.fromUser && speaks(g.text) {
				return g.place
			}
		}
		return math.MaxInt
	})
	return c
}

// figuresIn yields each stretch of digits and hyphens that could hold a year, with the byte on either side of it.
func figuresIn(text string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for end := 0; end < len(text); end++ {
			start := end
			for end < len(text) && (isDigit(text[end]) || text[end] == '-' && end > start) {
				end++
			}
			if figures := text[start:end]; (len(figures) == len("2000") || len(figures) > len("2000") && strings.Contains(figures, "-")) && !yield(text[max(start-1, 0):min(end+1, len(text))]) {
				return
			}
		}
	}
}

func speaksOfDate(text string) bool {
	return strings.ContainsAny(text, "0123456789") && spokenDate.MatchString(text)
}

var standingSpeaksOfDate = memo.Of(speaksOfDate)

// mayBeForeign reports whether a user's sentence lacks the commonest English words.
func mayBeForeign(text string) bool {
	const shortestSentence = 20
	return len(text) >= shortestSentence && !commonEnglish.MatchString(text)
}

var commonEnglish = regexp.MustCompile(`(?i)\b(?:the|my|to|for|you|is|and|please|of|with|from|what|can|it)\b`)

// explains reports whether a date could follow from what was given up to a place.
func (c *calendar) explains(date string, place int) bool {
	day, err := time.Parse(time.DateOnly, date[:len(time.DateOnly)])
	if err != nil {
		return false
	}
	given := func(first int) bool { return first > 0 && first-1 <= place }
	// A day next to a named one is where an overnight trip ends, or a range does.
	for offset := -1; offset <= 1; offset++ {
		if given(c.days[day.AddDate(0, 0, offset)]) {
			return true
		}
	}
	near := func(year int) bool { return given(c.years[year]) || !c.start.IsZero() && c.start.Year() == year }
	yearFits := c.dated > place && c.start.IsZero() || near(day.Year()) || near(day.Year()-1) || near(day.Year()+1)
	return yearFits && c.spoken() <= place
}
