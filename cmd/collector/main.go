// Collector is Backstep's ingest and settling alone, for scaling out on a ClickHouse server.
package main

import "github.com/backstep-dev/backstep/internal/app"

func main() { app.Collector.Main() }
