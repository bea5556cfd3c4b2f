package store

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
)

// Both shelves are the server's, and so under no project. Ballots hold the keys that were proposed.
const (
	tokenKeys Shelf = "token_key"
	ballots   Shelf = "token_key_ballot"
	// ballotsRead is far more than the processes that start at once can cast.
	ballotsRead  = 100_000
	maxTokenKeys = 100
	maxRounds    = 100
)

// TokenKeys returns the keys of redaction's tokens, oldest first, and makes one if there is none.
// Every process gets the same. There are several once a restore has brought another server's.
func (s *Store) TokenKeys(ctx context.Context) ([][]byte, error) {
	for made := false; ; made = true {
		keys, err := s.Shelved(ctx, tokenKeys, "", maxTokenKeys)
		switch {
		case err != nil:
			return nil, err
		case len(keys) > 0:
			return keys, nil
		case made:
			return nil, errors.New("the key that was just written cannot be read back")
		}
		key, err := s.agree(ctx, rand.Text()+rand.Text())
		if err != nil {
			return nil, err
		}
		// Names are read from the last backwards.
		if err := s.Shelve(ctx, tokenKeys, "", fmt.Sprintf("%019d", math.MaxInt64-s.now().UnixNano()), []byte(key)); err != nil {
			return nil, err
		}
	}
}

// agree returns the same one of the proposals to all callers, without a lock and whichever of them
// crash. Each round is a commit-adopt: at most one value is ever alone in its first vote, and a
// caller that commits to it has made every other caller adopt it.
func (s *Store) agree(ctx context.Context, value string) (string, error) {
	const undecided = "-"
	for round := range maxRounds {
		proposed, err := s.vote(ctx, fmt.Sprintf("%da:", round), value)
		if err != nil {
			return "", err
		}
		if len(proposed) > 1 {
			value = undecided
		}
		backed, err := s.vote(ctx, fmt.Sprintf("%db:", round), value)
		switch {
		case err != nil:
			return "", err
		case len(backed) == 1 && value != undecided:
			return value, nil
		}
		// undecided sorts before any key.
		if value = slices.Max(backed); value == undecided {
			value = slices.Min(proposed)
		}
	}
	return "", fmt.Errorf("the processes that are starting did not agree on a key in %d rounds", maxRounds)
}

// vote casts a ballot, and returns the distinct values of all in that vote so far.
func (s *Store) vote(ctx context.Context, vote, value string) (values []string, _ error) {
	if err := s.Shelve(ctx, ballots, "", vote+value, []byte(vote+value)); err != nil {
		return nil, err
	}
	cast, err := s.Shelved(ctx, ballots, "", ballotsRead)
	for _, ballot := range cast {
		if other, found := strings.CutPrefix(string(ballot), vote); found {
			values = append(values, other)
		}
	}
	if err == nil && !slices.Contains(values, value) {
		err = errors.New("ClickHouse does not show a write that it has acknowledged")
	}
	return values, err
}
