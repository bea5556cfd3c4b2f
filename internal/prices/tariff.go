package prices

import (
	"slices"
	"time"

	"github.com/backstep-dev/backstep/trajectory"
)

// tariffs are one model's prices. The last that is in force applies, or else the first.
type tariffs []tariff

// tariff is a set of rates in USD per million tokens. A part of the input or of the output that has
// no rate of its own costs as much as the rest.
type tariff struct {
	Since time.Time `json:"since"`
	// Daily, if set, holds the seconds after midnight UTC at which the tariff starts and ends.
	Daily *[2]int `json:"daily"`

	Input      rate `json:"input"`
	Output     rate `json:"output"`
	CacheRead  rate `json:"cache_read"`
	CacheWrite rate `json:"cache_write"`
	Reasoning  rate `json:"reasoning"`
	// Requests is a fee in USD per thousand calls.
	Requests rate `json:"requests"`
}

// rate is a price, and then pairs of a number of input tokens and the price for a call with more.
type rate []float64

func (r rate) price(input int64) float64 {
	if r == nil {
		return 0
	}
	price := r[0]
	for tier := range slices.Chunk(r[1:], 2) {
		if float64(input) > tier[0] {
			price = tier[1]
		}
	}
	return price
}

// at returns the tariff for a call made at a time, or the present one for a call without a time.
func (all tariffs) at(when time.Time) tariff {
	if len(all) == 0 {
		return tariff{}
	}
	if when.Unix() <= 0 {
		when = time.Now()
	}
	for _, t := range slices.Backward(all) {
		if t.inForce(when) {
			return t
		}
	}
	return all[0]
}

func (t tariff) inForce(when time.Time) bool {
	if t.Daily == nil {
		return !when.Before(t.Since)
	}
	const day = 24 * 60 * 60
	second, start, end := int(when.Unix()%day), t.Daily[0], t.Daily[1]
	if end < start {
		return second >= start || second < end
	}
	return second >= start && second < end
}

// covers reports whether every token that was used has a rate.
func (t tariff) covers(usage trajectory.Usage) bool {
	return t.Input != nil && (t.Output != nil || count(usage.Output) == 0)
}

func (t tariff) cost(usage trajectory.Usage) float64 {
	input, output := count(usage.Input), count(usage.Output)
	plainInput, plainOutput, millionths := input, output, 0.0
	charge := func(r rate, tokens int64) int64 {
		if r == nil {
			return 0
		}
		millionths += r.price(input) * float64(tokens)
		return tokens
	}
	plainInput -= charge(t.CacheRead, count(usage.CacheRead))
	plainInput -= charge(t.CacheWrite, count(usage.CacheWrite))
	plainOutput -= charge(t.Reasoning, count(usage.Reasoning))
	charge(t.Input, max(plainInput, 0))
	charge(t.Output, max(plainOutput, 0))
	return millionths/1e6 + t.Requests.price(input)/1e3
}

func count(tokens *int64) int64 {
	if tokens == nil {
		return 0
	}
	return *tokens
}
