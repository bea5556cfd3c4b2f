package api

import (
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/backstep-dev/backstep/internal/search"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// redactedSearch also looks for the tokens that a project's runs have in place of a search's values.
func (o *Options) redactedSearch(project string, query search.Query) search.Query {
	return query.Redacted(func(name, value string) []string { return o.Redactor.Spellings(project, name, value) })
}

// redactMessage redacts the texts of a message in place, apart from its ids. The message may be nil.
func (o *Options) redactMessage(project string, message proto.Message) {
	var walk func(m protoreflect.Message)
	redacted := func(field protoreflect.FieldDescriptor, value protoreflect.Value) protoreflect.Value {
		if field.Kind() == protoreflect.MessageKind {
			walk(value.Message())
		} else if field.Kind() == protoreflect.StringKind && !isOwnName(string(field.Name())) {
			return protoreflect.ValueOfString(o.Redactor.Text(project, value.String()))
		}
		return value
	}
	walk = func(m protoreflect.Message) {
		m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
			switch {
			case field.IsMap():
			case field.IsList():
				for i := range value.List().Len() {
					value.List().Set(i, redacted(field, value.List().Get(i)))
				}
			default:
				m.Set(field, redacted(field, value))
			}
			return true
		})
	}
	walk(message.ProtoReflect())
}

// isOwnName tells the fields that Backstep looks things up by, which a custom pattern must not change.
func isOwnName(field string) bool {
	return field == "id" || field == "project" || field == "code" || strings.HasSuffix(field, "_id") || strings.HasSuffix(field, "_ids")
}

// redactedReference returns a reference with the tokens that a project's runs have in place of its values.
func (o *Options) redactedReference(project string, reference *pb.Reference) *pb.Reference {
	if reference == nil {
		return nil
	}
	reference = proto.CloneOf(reference)
	o.redactMessage(project, reference)
	return reference
}
