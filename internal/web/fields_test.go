package web

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// shownOtherwise names the fields whose values do not appear as they are in a run's header or a step's pane.
var shownOtherwise = []protoreflect.FullName{
	// In the list and the timeline.
	"backstep.v1.Run.step_count", "backstep.v1.Run.span_count", "backstep.v1.Run.first_fault", "backstep.v1.Run.steps", "backstep.v1.Step.summary",
	// As the name of its step.
	"backstep.v1.ToolCall.name",
	// As links and folds.
	"backstep.v1.Step.parent_id", "backstep.v1.ToolCall.requested_by", "backstep.v1.ModelCall.repeated_messages",
	// By their own templates, which the browser tests check.
	"backstep.v1.Run.grades", "backstep.v1.Message.parts",
}

// fill gives each text and figure under a message a value of its own, and notes how that reads on a page.
func fill(message protoreflect.Message, texts map[string]protoreflect.FullName) {
	for i := range message.Descriptor().Fields().Len() {
		field := message.Descriptor().Fields().Get(i)
		n := 101 + len(texts)
		var value protoreflect.Value
		switch kind := field.Kind(); {
		case slices.Contains(shownOtherwise, field.FullName()):
		case kind == protoreflect.MessageKind && field.Message().ParentFile().Package() == "backstep.v1":
			if field.IsList() {
				fill(message.Mutable(field).List().AppendMutable().Message(), texts)
			} else {
				fill(message.Mutable(field).Message(), texts)
			}
		case kind == protoreflect.StringKind:
			value = protoreflect.ValueOf(fmt.Sprint("V", n))
		case kind == protoreflect.Int32Kind:
			value = protoreflect.ValueOf(int32(n))
		case kind == protoreflect.Int64Kind:
			value = protoreflect.ValueOf(int64(n))
		case kind == protoreflect.DoubleKind:
			value = protoreflect.ValueOf(float64(n))
		}
		if !value.IsValid() {
			continue
		}
		texts[value.String()] = field.FullName()
		if field.IsList() {
			message.Mutable(field).List().Append(value)
		} else {
			message.Set(field, value)
		}
	}
}

// A text or a figure added to the API fails this test until a page shows it.
func TestEveryFieldIsShown(t *testing.T) {
	texts, run, whole := map[string]protoreflect.FullName{}, &pb.Run{}, &pb.Step{}
	fill(run.ProtoReflect(), texts)
	fill(whole.ProtoReflect(), texts)
	run.Steps = []*pb.Step{whole}
	v := &runView{site: site{project: run.GetProject()}, run: run}

	var page strings.Builder
	if err := runHeader(v, surroundings{}).Render(t.Context(), &page); err != nil {
		t.Fatal(err)
	}
	// A pane shows the first detail that its step has, so each is taken away in turn.
	for _, detail := range []protoreflect.Name{"model_call", "tool_call", "plan", "retrieval", "critique", "routing", "approval", "stop"} {
		if err := stepPane(v, whole, v.source(run.GetId(), "step", whole.GetId())).Render(t.Context(), &page); err != nil {
			t.Fatal(err)
		}
		whole.ProtoReflect().Clear(whole.ProtoReflect().Descriptor().Fields().ByName(detail))
	}
	for text, field := range texts {
		if !strings.Contains(page.String(), text) {
			t.Errorf("%s is not shown", field)
		}
	}
}
