// Package sdk records what a Go agent does as OpenTelemetry spans, for Backstep to show, grade
// and replay.
//
// [Setup] or [Join] returns a [Recorder], whose Run method records one run. Inside it, [Tool],
// [Plan], [Retrieve], [Critique], [Route] and [Approve] each take a step's work as a function and
// return what it returns. [OpenAIMiddleware] and [AnthropicMiddleware] record model calls.
//
// Everything finds its run through the context, and no OpenTelemetry global is set. With no run
// and no span in the context, a helper does its work and records nothing. Recording never waits
// for the network and never turns into an error of the agent.
package sdk
