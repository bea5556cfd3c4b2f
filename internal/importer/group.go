package importer

import "fmt"

const (
	messagesKey = "messages"
	stepsKey    = "steps"
)

// group gathers bare messages or steps, which are one run together.
type group struct {
	// key is the field under which a whole record would hold the items, and empty while there are none.
	key   string
	at    place
	items []any
	// ended says that a final step has come.
	ended         bool
	bytes, values int

	// A list of messages or steps is one record, so a bad item spoils all of it.
	inList, spoiled bool
}

func (r *reader) addToGroup(at place, key string, item any) {
	if r.group.key != key {
		r.closeGroup()
		r.group.key, r.group.at = key, place{line: at.line}
	}
	if !r.group.spoiled {
		r.group.items = append(r.group.items, item)
	}
}

// addStep starts another run when work follows a final step.
func (r *reader) addStep(at place, step object) {
	kind := stepKind(step)
	if r.group.ended && isKnownStep(step) && kind != "judge" && kind != "critique" {
		r.closeGroup()
	}
	r.addToGroup(at, stepsKey, map[string]any(step))
	r.group.ended = r.group.ended || kind == "final"
}

// weighGroup counts the value that was just read, and holds the group to the limits of a record.
func (r *reader) weighGroup(v value) {
	g := &r.group
	if g.key == "" || g.spoiled {
		return
	}
	g.bytes, g.values = g.bytes+len(v.text), g.values+v.values
	err := r.limits.errValues
	if g.bytes > r.limits.bytes {
		err = r.limits.errBytes
	} else if g.values <= r.limits.values {
		return
	}
	r.fail(g.at, fmt.Errorf("the run of %s that starts here: %w", g.key, err()))
	g.items, g.spoiled = nil, true
}

func (r *reader) failItem(at place, err error) {
	r.fail(at, err)
	if r.group.inList {
		r.group.items, r.group.spoiled = nil, true
	}
}

func (r *reader) closeGroup() {
	g := r.group
	r.group = group{inList: g.inList, spoiled: g.spoiled && g.inList}
	if len(g.items) == 0 {
		return
	}
	read := r.transcript
	if g.key == stepsKey {
		read = r.stepLog
	}
	if err := read(g.at, object{g.key: g.items}); err != nil {
		r.fail(g.at, err)
	}
}

func (r *reader) closeList() {
	r.closeGroup()
	r.group = group{}
}
