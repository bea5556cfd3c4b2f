package ingest

import (
	"cmp"
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/backstep-dev/backstep/internal/store"
)

const projectHeader = "Backstep-Project"

// projectOf gives the project that a request may write to, from the values of its project header.
func (r *Receiver) projectOf(ctx context.Context, values []string) (string, *refusal) {
	project := ""
	for _, value := range values {
		if project = value; value != values[0] {
			return "", refuse(badProject, "%s is given more than once, with different values", projectHeader)
		}
	}
	if err := store.CheckProject(cmp.Or(project, store.DefaultProject)); err != nil {
		return "", refuse(badProject, "%s: %v", projectHeader, err)
	}
	var err error
	if r.options.Authorize != nil {
		project, err = r.options.Authorize(ctx, project)
	}
	switch failure := status.Convert(err); failure.Code() {
	case codes.OK:
		return cmp.Or(project, store.DefaultProject), nil
	case codes.Unauthenticated:
		return "", refuse(noKey, "%s", failure.Message())
	case codes.PermissionDenied:
		return "", refuse(forbidden, "%s", failure.Message())
	default:
		return "", refuse(busy, "%s", failure.Message())
	}
}
