package web

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/labstack/echo/v4"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// defaultServer is where the command line looks for Backstep unless told.
const defaultServer = "http://127.0.0.1:7420"

// runnerCommand starts a runner for the server at which the reader is looking.
func runnerCommand(c echo.Context, project string) string {
	command := "backstep runner"
	if address := serverAddress(c); address != defaultServer {
		command += " --server " + shellWord(address)
	}
	return command + projectFlag(project) + " -- COMMAND"
}

// clientFlags lead the command line to the server and the project at which the reader is looking.
func clientFlags(c echo.Context) string {
	return " --server " + shellWord(serverAddress(c)) + projectFlag(c.QueryParam("project"))
}

func serverAddress(c echo.Context) string { return c.Scheme() + "://" + c.Request().Host }

func projectFlag(project string) string {
	if project == "" || project == defaultProject {
		return ""
	}
	return " --project " + shellWord(project)
}

var plainWord = regexp.MustCompile(`^[\w.:/-]+$`)

func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// curlStarts are the calls of each API. The shell fills in the key, and the address if it has another.
var curlStarts = map[string]string{
	"openai-chat":      `curl "${OPENAI_BASE_URL:-https://api.openai.com/v1}/chat/completions" -H "Authorization: Bearer $OPENAI_API_KEY"`,
	"openai-responses": `curl "${OPENAI_BASE_URL:-https://api.openai.com/v1}/responses" -H "Authorization: Bearer $OPENAI_API_KEY"`,
	"anthropic":        `curl "${ANTHROPIC_BASE_URL:-https://api.anthropic.com}/v1/messages" -H "x-api-key: $ANTHROPIC_API_KEY" -H 'anthropic-version: 2023-06-01'`,
}

// curlCommand gives a model call's request as a command. The body goes through a pipe, since an argument holds only 128 KiB.
func (s *server) curlCommand(c echo.Context) error {
	request, err := s.runs.GetModelRequest(c.Request().Context(), &pb.GetModelRequestRequest{Project: c.QueryParam("project"), RunId: c.Param("id"), StepId: c.QueryParam("step")})
	if err != nil {
		return err
	}
	c.Response().Header().Set("Content-Security-Policy", inertPolicy)
	return c.String(http.StatusOK, "printf %s "+shellWord(request.GetBody())+" |\n  "+curlStarts[request.GetApi()]+" -H 'Content-Type: application/json' --data-binary @-\n")
}
