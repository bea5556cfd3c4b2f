// Backstep collects, grades and replays the traces of AI agents, in one process.
package main

import "github.com/backstep-dev/backstep/internal/app"

func main() { app.Backstep.Main() }
