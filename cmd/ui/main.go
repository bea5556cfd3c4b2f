// UI is Backstep's dashboard, API and replay alone, for scaling out on a ClickHouse server.
package main

import "github.com/backstep-dev/backstep/internal/app"

func main() { app.UI.Main() }
