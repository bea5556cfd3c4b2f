package wire

import (
	"github.com/backstep-dev/backstep/grading"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// ReferenceOf returns the reference that a request gave, or nil, or what is wrong with it.
func ReferenceOf(given *pb.Reference) (*grading.Reference, error) {
	if given == nil {
		return nil, nil //nolint:nilnil // A reference is optional.
	}
	reference := &grading.Reference{
		OnlyTools: given.GetOnlyTools(), IgnoreToolCalls: given.GetIgnoreToolCalls(),
		AllowExtraArguments: given.GetAllowExtraArguments(), Outputs: given.GetOutputs(),
	}
	for _, call := range given.GetToolCalls() {
		reference.ToolCalls = append(reference.ToolCalls, grading.ExpectedCall{Name: call.GetName(), Arguments: call.GetArguments()})
	}
	return reference, reference.Validate()
}
