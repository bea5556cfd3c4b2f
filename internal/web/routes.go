package web

import (
	"github.com/labstack/echo/v4"

	"github.com/backstep-dev/backstep/internal/access"
)

// routes holds handlers by their paths, under the scope that they need.
type routes map[access.Scope]map[string]echo.HandlerFunc

const public access.Scope = ""

// pages are what GET reads. Apart from signing in, none of them changes anything.
func (s *server) pages() routes {
	return routes{
		public: {
			"/static/:version/:name": serveAsset,
			"/sign-in":               s.showSignIn,
			"/sign-in/provider":      s.goToProvider,
			access.CallbackPath:      s.returnFromProvider,
		},
		access.Read: {
			"/":                      s.listRuns,
			"/runs":                  s.listRuns,
			"/suggestions":           s.suggest,
			"/runs/:id":              s.showRun,
			"/runs/:id/steps":        s.moreSteps,
			"/runs/:id/messages":     s.earlierMessages,
			"/runs/:id/conversation": s.showConversation,
			"/runs/:id/turns":        s.moreTurns,
			"/runs/:id/graph":        s.showGraph,
			"/runs/:id/forks":        s.showForkTree,
			"/runs/:id/spans":        s.showSpans,
			"/runs/:id/text":         s.wholeText,
			"/runs/:id/curl":         s.curlCommand,
			"/runs/:id/media":        s.media,
			"/runs/:id/rule":         s.showRule,
			"/replays/:id":           s.showReplay,
			"/compare":               s.showComparison,
			"/overview":              s.showOverview,
			"/review":                s.showReview,
			"/experiments":           s.listExperiments,
			"/experiment":            s.showExperiment,
			"/experiment/figures":    s.experimentFigures,
			"/datasets":              s.listDatasets,
			"/datasets/:name":        s.showDataset,
			"/datasets/:name/file":   s.datasetFile,
			"/datasets/:name/task":   s.showTaskForm,
			"/alerts":                s.showAlerts,
			"/graders":               s.showGraders,
			"/agreement":             s.showAgreement,
			"/policy":                s.showPolicy,
			"/projects":              s.listProjects,
		},
		access.Review: {
			"/add-to-dataset": s.showRunsToAdd,
		},
		access.Replay: {
			"/runs/:id/replay": s.showReplayForm,
			"/runs/:id/blame":  s.showBlameForm,
			"/replay":          s.showReplayForm,
		},
		access.Admin: {
			"/settings":           s.showKeys,
			"/settings/audit-log": s.showAuditLog,
			"/settings/delete":    s.deleteData,
		},
	}
}

// actions are what forms post to.
func (s *server) actions() routes {
	return routes{
		public: {
			"/sign-in":  s.signIn,
			"/sign-out": s.signOut,
		},
		access.Read: {
			"/policy/draft": s.draftPolicy,
			"/policy/try":   s.tryPolicy,
		},
		access.Review: {
			"/views":                      s.saveView,
			"/views/delete":               s.deleteView,
			"/runs/:id/notes":             s.changeNote,
			"/review/request":             s.requestReview,
			"/review/verdict":             s.giveVerdict,
			"/review/undo":                s.undoVerdict,
			"/datasets":                   s.uploadTasks,
			"/datasets/:name/task":        s.saveTask,
			"/datasets/:name/task/delete": s.deleteTask,
			"/add-to-dataset":             s.addRuns,
		},
		access.Replay: {
			"/runs/:id/replay":          s.startReplay,
			"/runs/:id/replay/check":    s.checkReplay,
			"/runs/:id/replay/messages": s.earlierEditableMessages,
			"/runs/:id/blame":           s.startBlame,
			"/runs/:id/blame/check":     s.checkBlame,
			"/runs/:id/judge":           s.judgeRun,
			"/replay":                   s.startReplay,
			"/replay/check":             s.checkReplay,
			"/replays/:id/cancel":       s.cancelReplay,
			"/replays/:id/resume":       s.resumeReplay,
		},
		access.Admin: {
			"/datasets/:name/delete": s.deleteDataset,
			"/policy/regrade":        s.regrade,
			"/settings":              s.createKey,
			"/settings/revoke":       s.revokeKey,
			"/settings/delete":       s.deleteData,
		},
	}
}
