package app

import (
	"context"
	"crypto/rand"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/backstep-dev/backstep/internal/access"
	"github.com/backstep-dev/backstep/internal/demo"
	"github.com/backstep-dev/backstep/internal/llm"
	"github.com/backstep-dev/backstep/internal/store"
)

// demoProject keeps the demo's runs apart from a user's own.
const demoProject = "demo"

// startDemo serves the scripted model and, the first time, has the example agents send their runs
// to the OTLP receiver.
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
	if err := p.playDemo(ctx, model.BaseURL()); err != nil {
		return err
	}
	p.awaitSettling(ctx)
	return nil
}

// playDemo has a listener of its own, at a secret path, since the public one may want a key and a trusted certificate.
func (p *process) playDemo(ctx context.Context, modelURL string) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	secret := "/" + rand.Text()
	server := &http.Server{
		Handler: http.StripPrefix(secret, p.receiver), ReadHeaderTimeout: time.Minute,
		BaseContext: func(net.Listener) context.Context { return access.AsServer(ctx) },
	}
	go func() { _ = server.Serve(listener) }() // A failure shows in the export.
	defer server.Close()
	return demo.Run(ctx, modelURL, urlOf(listener)+secret, map[string]string{"Backstep-Project": demoProject})
}

// awaitSettling gives the settler a moment, so that the first page already lists the runs.
func (p *process) awaitSettling(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	for {
		due, _, err := p.store.Due(ctx, store.DueQuery{Now: time.Now(), IdleTimeout: p.IdleTimeout, Limit: 1})
		if err != nil || len(due) == 0 {
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
}
