package sdk

import (
	"context"
	"errors"
	"fmt"
)

// ErrorClass says what an agent should do about an error.
type ErrorClass string

// The classes of error.
const (
	// ErrorTransient may pass if the step is tried again unchanged.
	ErrorTransient ErrorClass = "transient"
	// ErrorRecoverable calls for a different attempt.
	ErrorRecoverable ErrorClass = "recoverable"
	// ErrorMissingInput needs something from the user.
	ErrorMissingInput ErrorClass = "missing_input"
	// ErrorDenied needs someone with more authority.
	ErrorDenied ErrorClass = "denied"
)

// Wrap gives err this class, which is recorded when a step returns it. The message stays the
// same, and errors.Is and errors.As still find err. Wrapping nil returns nil.
func (c ErrorClass) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return &classified{error: err, class: c}
}

// ClassOf returns the outermost class in err's chain, or "" when there is none.
func ClassOf(err error) ErrorClass {
	defer ignorePanic()
	if found, ok := errors.AsType[*classified](err); ok {
		return found.class
	}
	return ""
}

type classified struct {
	error
	class ErrorClass
}

func (c *classified) Unwrap() error { return c.error }

// servedError is a step's failure, as a replay serves it.
type servedError struct{ message, errorType string }

func (e *servedError) Error() string { return e.message }

// Is restores the two errors that [errorType] records by identity.
func (e *servedError) Is(target error) bool {
	return e.errorType == "timeout" && target == context.DeadlineExceeded || e.errorType == "cancelled" && target == context.Canceled
}

// errorType names err for the error.type attribute, looking through wrappers that only add
// words or a class.
func errorType(err error) (name string) {
	name = fmt.Sprintf("%T", err)
	defer ignorePanic()
	if served, ok := errors.AsType[*servedError](err); ok {
		return served.errorType
	}
	switch {
	case errors.Is(err, ErrReplayStopped):
		return "replay_stopped"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	case errors.Is(err, context.Canceled):
		return "cancelled"
	}
	for name == "*fmt.wrapError" || name == "*sdk.classified" {
		err = errors.Unwrap(err)
		name = fmt.Sprintf("%T", err)
	}
	return name
}

// ignorePanic is deferred around walks of an error's chain, where a nil pointer held in an error
// can make Unwrap panic.
func ignorePanic() { _ = recover() }
