package web

import (
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const alertConfig = `alerts:
  webhooks:
    - {name: team, url_env: SLACK_WEBHOOK_URL, format: slack}
  rules:
    - {name: low-pass-rate, measure: pass_rate, below: 0.9, window: 1h}
    - {name: new-fault, new_fault: true}
    - {name: got-worse, drop: true, window: 24h}`

func (s *server) showAlerts(c echo.Context) error {
	at := s.site(c.QueryParam("project")).under("/alerts")
	alerts, err := s.insights.ListAlerts(c.Request().Context(), &pb.ListAlertsRequest{Project: at.project})
	if err != nil {
		return err
	}
	if alreadySeen(c, versionOf(alerts)) {
		return c.NoContent(http.StatusNoContent)
	}
	return render(c, http.StatusOK, alertsPage(at, alerts))
}

func isFiring(rule *pb.AlertRule, episodes []*pb.AlertEpisode) bool {
	return slices.ContainsFunc(episodes, func(e *pb.AlertEpisode) bool { return e.GetRule() == rule.GetName() && e.GetEndTime() == nil })
}
