package wire

import (
	"strings"

	"github.com/backstep-dev/backstep/internal/store"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// LabelOf returns what a request says, without its run or its time.
func LabelOf(l *pb.Label) store.Label {
	label := store.Label{
		ByUser: l.GetSource() == pb.LabelSource_LABEL_SOURCE_USER, Verdict: VerdictOf(l.GetVerdict()), Author: strings.TrimSpace(l.GetAuthor()),
		StepID: l.GetStepId(), Grader: l.GetGrader(), WrongFinding: l.GetWrongFinding(), Name: l.GetName(), Category: strings.TrimSpace(l.GetCategory()), Note: l.GetNote(),
	}
	if l != nil {
		label.Score = l.Score
	}
	return label
}

// Label converts a label.
func Label(l store.Label) *pb.Label {
	label := &pb.Label{
		Id: l.ID(), RunId: l.TraceKey.ID.String(), CreateTime: timestamp(l.Created), Source: pb.LabelSource_LABEL_SOURCE_REVIEWER, Author: l.Author,
		StepId: l.StepID, Grader: l.Grader, WrongFinding: l.WrongFinding, Verdict: verdict(l.Verdict), Category: l.Category, Note: l.Note, Name: l.Name, Score: l.Score,
	}
	if l.ByUser {
		label.Source = pb.LabelSource_LABEL_SOURCE_USER
	}
	return label
}
