package api

import (
	"maps"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/text"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// adaptTranscript turns a transcript into its text, which no Struct can round. A near miss of a field
// that grades depend on stays beside the text, to be refused.
func adaptTranscript(transcript any) {
	fields := objectOf(transcript)
	if _, isText := fields["json"].(string); fields == nil || isText && fields["messages"] == nil {
		return
	}
	whole := canon.Marshal(fields)
	maps.DeleteFunc(fields, func(key string, _ any) bool {
		meant := text.TypoOf(key, []string{"messages", "tools", "system"})
		return meant == "" || meant == key
	})
	fields["json"] = whole
}

// decodeBatch reads each item apart, so that one which does not fit the proto spoils no other.
func (m *restJSON) decodeBatch(object map[string]any, batch *pb.GradeBatchRequest) error {
	items := listOf(object["items"])
	if items != nil {
		delete(object, "items")
	}
	if err := m.decode(object, batch); err != nil {
		return err
	}
	if err := checkBatchSize(len(items)); err != nil {
		return err
	}
	for _, given := range items {
		item := &pb.GradeItem{}
		if fields := objectOf(given); fields == nil {
			item = unreadableItem("", "the item must be a JSON object")
		} else if err := m.decode(fields, item); err != nil {
			id, _ := fields["id"].(string)
			item = unreadableItem(id, err.Error())
		}
		batch.Items = append(batch.Items, item)
	}
	return nil
}

// faultField is reserved in GradeItem. The decoder can hand the service nothing but a request, so an
// item's fault travels there, as an unknown field.
const faultField = 1000

func unreadableItem(id, fault string) *pb.GradeItem {
	item := &pb.GradeItem{Id: id}
	item.ProtoReflect().SetUnknown(protowire.AppendString(protowire.AppendTag(nil, faultField, protowire.BytesType), fault))
	return item
}

// unreadable returns why an item could not be decoded, or nothing.
func unreadable(item *pb.GradeItem) string {
	unknown := item.ProtoReflect().GetUnknown()
	number, _, size := protowire.ConsumeTag(unknown)
	if number != faultField {
		return ""
	}
	fault, _ := protowire.ConsumeString(unknown[size:])
	return fault
}
