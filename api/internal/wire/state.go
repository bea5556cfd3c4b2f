package wire

import (
	"github.com/wI2L/jsondiff"

	"github.com/backstep-dev/backstep/internal/canon"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// stateChanges compares two snapshots. It finds nothing unless both are JSON.
func stateChanges(before, after string) []*pb.StateChange {
	earlier, err := canon.Parse(before)
	if err != nil {
		return nil
	}
	later, err := canon.Parse(after)
	if err != nil {
		return nil
	}
	patch, err := jsondiff.CompareWithoutMarshal(earlier, later)
	if err != nil {
		return nil
	}
	changes := make([]*pb.StateChange, len(patch))
	for i, operation := range patch {
		changes[i] = &pb.StateChange{Path: operation.Path}
		if operation.Type != jsondiff.OperationAdd {
			changes[i].Before = canon.Marshal(operation.OldValue)
		}
		if operation.Type != jsondiff.OperationRemove {
			changes[i].After = canon.Marshal(operation.Value)
		}
	}
	return changes
}
