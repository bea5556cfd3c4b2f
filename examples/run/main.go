// Command run puts messages to one of the example agents and sends the runs to Backstep.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"

	"github.com/backstep-dev/backstep/examples/ordersupport"
	"github.com/backstep-dev/backstep/examples/textsql"
	"github.com/backstep-dev/backstep/internal/demo/scripted"
	"github.com/backstep-dev/backstep/sdk"
)

type settings struct {
	baseURL, keyVariable, model, strongerModel string
}

func main() {
	var s settings
	flag.StringVar(&s.baseURL, "base-url", "", "an OpenAI-compatible API, such as http://127.0.0.1:8000/v1 (default: the scripted model)")
	flag.StringVar(&s.keyVariable, "api-key-env", "", "the environment variable that holds that API's key (default: no key)")
	flag.StringVar(&s.model, "model", scripted.Small, "the model to ask")
	flag.StringVar(&s.strongerModel, "stronger-model", "", "the model that text-to-sql turns to (default: "+scripted.Large+", or -model with -base-url)")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "Usage: go run ./examples/run [flags] order-support|text-to-sql MESSAGE...")
		flag.PrintDefaults()
	}
	flag.Parse()
	if flag.NArg() < 2 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(s, flag.Arg(0), flag.Args()[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(s settings, agent string, messages []string) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()

	key := os.Getenv(s.keyVariable)
	if s.keyVariable != "" && key == "" {
		return fmt.Errorf("-api-key-env names %s, which is not set", s.keyVariable)
	}
	if s.baseURL == "" {
		model, err := scripted.Start()
		if err != nil {
			return err
		}
		defer func() { _ = model.Close() }()
		s.baseURL, s.strongerModel = model.BaseURL(), cmp.Or(s.strongerModel, scripted.Large)
	}
	// Unlike openai.NewClient, this takes no key or address from the environment.
	chat := openai.NewChatCompletionService(option.WithBaseURL(s.baseURL), option.WithAPIKey(cmp.Or(key, "none")))

	recorder, err := sdk.Setup(ctx, sdk.WithServiceName("backstep-examples"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, recorder.Shutdown(ctx)) }()

	var answer func(context.Context, string) (string, error)
	switch agent {
	case "order-support":
		answer = ordersupport.NewConversation(recorder, &chat, s.model, "customer1@example.com").Reply
	case "text-to-sql":
		answer = textsql.Agent{Recorder: recorder, Chat: &chat, Model: s.model, StrongerModel: cmp.Or(s.strongerModel, s.model)}.Answer
	default:
		return fmt.Errorf("there is no agent %q: choose order-support or text-to-sql", agent)
	}
	for _, message := range messages {
		text, err := answer(ctx, message)
		if err != nil {
			return err
		}
		fmt.Printf("> %s\n%s\n", message, cmp.Or(text, "(no answer)"))
	}
	return nil
}
