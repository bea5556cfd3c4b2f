package app

import (
	"context"
	"os"
	"time"

	"github.com/backstep-dev/backstep/internal/demo"
	"github.com/backstep-dev/backstep/internal/llm"
	"github.com/backstep-dev/backstep/store"
)

// demoProject keeps the demo's runs apart from a user's own.
const demoProject = "demo"

// startDemo serves the scripted model and, the first time, has the example agents send their runs
// through OTLP like any other agent.
func (p *process) startDemo(ctx context.Context) error {
	model, err := demo.StartModel()
	if err != nil {
		return err
	}
	p.closeOnStop("the scripted model", model.Close)
	if p.demoProvider, err = llm.New(llm.Config{Name: "scripted", API: "openai-chat", BaseURL: model.BaseURL()}, os.Getenv); err != nil {
		return err
	}
	page, err := p.store.Runs(ctx, store.RunQuery{Project: demoProject, PageSize: 1})
	if err != nil || page.Total > 0 {
		return err
	}
	if err := demo.Run(ctx, model.BaseURL(), urlOf(p.listeners.otlpHTTP), map[string]string{"Backstep-Project": demoProject}); err != nil {
		return err
	}
	p.awaitSettling(ctx)
	return nil
}

// awaitSettling gives the settler a moment, so that the first page already lists the runs.
func (p *process) awaitSettling(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for {
		due, err := p.store.Due(ctx, store.DueQuery{Now: time.Now(), IdleTimeout: p.IdleTimeout, Limit: 1})
		if err != nil || len(due) == 0 {
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
}
