package app

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/tidwall/gjson"
)

// doctorProject keeps the doctor's run out of anyone's figures and alerts.
const doctorProject = "backstep-doctor"

// probe is a client of a server on this machine.
type probe struct {
	dashboard, otlp, key string
	client               *http.Client
}

func (p *process) probeAt(httpAddr, otlpAddr string) probe {
	scheme, transport := "http://", &http.Transport{DisableKeepAlives: true}
	if p.tls != nil {
		// The server must show the config's own certificate, whatever name that is for.
		own, _ := p.tls.GetCertificate(nil) // It has been loaded.
		scheme, transport.TLSClientConfig = "https://", &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: x509.NewCertPool()}
		transport.TLSClientConfig.RootCAs.AddCert(own.Leaf)
		if names := own.Leaf.DNSNames; len(names) > 0 {
			transport.TLSClientConfig.ServerName = strings.Replace(names[0], "*", "any", 1)
		}
	}
	return probe{scheme + localAddress(httpAddr), scheme + localAddress(otlpAddr), p.Access.AdminKey, &http.Client{Transport: transport, Timeout: 10 * time.Second}}
}

// call is a POST if it has a body.
func (p probe) call(ctx context.Context, url, body string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, map[bool]string{true: http.MethodGet, false: http.MethodPost}[body == ""], url, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Header = http.Header{"Content-Type": {"application/json"}, "Backstep-Project": {doctorProject}, "X-Api-Key": {p.key}}
	response, err := p.client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	switch {
	case response.StatusCode == http.StatusUnauthorized:
		err = errors.New("the server needs its admin key for this; set BACKSTEP_ADMIN_KEY as it has it")
	case response.StatusCode != http.StatusOK:
		err = fmt.Errorf("%s answers %s: %.300s", url, response.Status, cmp.Or(gjson.GetBytes(reply, "message").Str, string(reply)))
	}
	return string(reply), err
}

func (p probe) isBackstep(ctx context.Context) bool {
	metrics, _ := p.call(ctx, p.dashboard+"/metrics", "")
	return strings.Contains(metrics, "\nbackstep_")
}

// sendTrace returns how long a run took to be graded, and deletes it.
func (p probe) sendTrace(ctx context.Context) (time.Duration, error) {
	const patience = 30 * time.Second
	var trace [16]byte
	_, _ = rand.Read(trace[:]) // It never fails.
	id, began := hex.EncodeToString(trace[:]), time.Now()
	span := fmt.Sprintf(`{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":%q,"spanId":%q,"name":"invoke_agent doctor","startTimeUnixNano":"%d","endTimeUnixNano":"%[3]d",`+
		`"attributes":[{"key":"gen_ai.operation.name","value":{"stringValue":"invoke_agent"}}]}]}]}]}`, id, id[:16], began.UnixNano())
	// A UI process has no OTLP address, and takes imports at its own.
	if _, err := p.call(ctx, p.otlp+"/v1/traces", span); errors.Is(err, syscall.ECONNREFUSED) {
		if _, err = p.call(ctx, p.dashboard+"/api/v1/otlp/v1/traces", span); err != nil {
			return 0, err
		}
	} else if err != nil {
		return 0, err
	}
	var err error
	for listed := ""; err == nil && !strings.Contains(listed, id); time.Sleep(50 * time.Millisecond) {
		if listed, err = p.call(ctx, p.dashboard+"/api/v1/runs?project="+doctorProject+"&query=is:finished", ""); time.Since(began) > patience {
			err = fmt.Errorf("it was stored, and not graded in %s; see that every --shard has a collector, and look at backstep_settle_backlog_runs", patience)
		}
	}
	took := time.Since(began).Round(10 * time.Millisecond)
	_, deleteErr := p.call(ctx, p.dashboard+"/api/v1/runs:delete", fmt.Sprintf(`{"project":%q,"run_id":%q}`, doctorProject, id))
	return took, cmp.Or(err, deleteErr)
}
