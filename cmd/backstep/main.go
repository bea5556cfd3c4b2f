// Backstep collects, grades and replays the traces of AI agents, in one process.
package main

import "github.com/backstep-dev/backstep/internal/app"

func main() {
	var cli struct {
		Serve app.Serve `cmd:"" help:"Receive traces, and serve the dashboard and the API."`
	}
	app.Main("backstep", "Finds the step where an AI agent went wrong, and replays the run from there.", &cli)
}
