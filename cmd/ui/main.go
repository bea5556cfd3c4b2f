// UI is Backstep's dashboard, API and replay alone, for scaling out on a ClickHouse server.
package main

import "github.com/backstep-dev/backstep/internal/app"

func main() {
	app.Main("ui", "Serves Backstep's dashboard and API from the ClickHouse that collectors write to.", &app.UI{})
}
