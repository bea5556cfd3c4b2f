package grading

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/text"
)

// difference is one place where arguments are not as expected. An absent value is absent{}.
type difference struct {
	path      []string
	want, got any
}

type absent struct{}

// differences returns at most limit places where got is not want.
func differences(want, got any, allowExtra bool, limit int) []difference {
	var found []difference
	var walk func(path []string, want, got any)
	walk = func(path []string, want, got any) {
		wantObject, wantsObject := want.(map[string]any)
		gotObject, isObject := got.(map[string]any)
		wantList, wantsList := want.([]any)
		gotList, isList := got.([]any)
		switch {
		case len(found) >= limit:
		case wantsObject && isObject:
			keys := slices.Collect(maps.Keys(wantObject))
			if !allowExtra {
				keys = slices.AppendSeq(keys, maps.Keys(gotObject))
			}
			slices.Sort(keys)
			for _, key := range slices.Compact(keys) {
				walk(append(path, key), fieldOf(wantObject, key), fieldOf(gotObject, key))
			}
		case wantsList && isList && len(wantList) == len(gotList):
			for i := range wantList {
				walk(append(path, strconv.Itoa(i)), wantList[i], gotList[i])
			}
		case !covers(want, got):
			found = append(found, difference{slices.Clone(path), want, got})
		}
	}
	walk(nil, want, got)
	return found
}

// covers reports whether got equals want, apart from fields that want does not name.
func covers(want, got any) bool {
	switch want := want.(type) {
	case map[string]any:
		object, isObject := got.(map[string]any)
		for key, field := range want {
			if !covers(field, fieldOf(object, key)) {
				return false
			}
		}
		return isObject
	case []any:
		list, isList := got.([]any)
		return isList && slices.EqualFunc(want, list, covers)
	case json.Number:
		number, isNumber := got.(json.Number)
		return isNumber && (want == number || canon.Value(want) == canon.Value(number))
	}
	return want == got
}

func fieldOf(object map[string]any, key string) any {
	if value, present := object[key]; present {
		return value
	}
	return absent{}
}

func show(value any) string {
	if value == (absent{}) {
		return "nothing"
	}
	return text.Line(canon.Marshal(value), 120)
}
