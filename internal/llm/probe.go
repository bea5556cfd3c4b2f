package llm

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/backstep-dev/backstep/internal/modelapi"
)

// modelList is the request for a provider's models, which costs nothing.
type modelList struct {
	client *http.Client
	url    string
	header http.Header
}

func newModelList(api modelapi.API, base *url.URL, key string, client *http.Client) modelList {
	list, keyHeader := modelList{client, base.JoinPath("models").String(), http.Header{}}, [2]string{"Authorization", "Bearer " + key}
	if api == modelapi.Anthropic {
		if !strings.HasSuffix(strings.TrimSuffix(base.Path, "/"), "/v1") {
			list.url = base.JoinPath("v1/models").String()
		}
		keyHeader = [2]string{"X-Api-Key", key}
		list.header.Set("Anthropic-Version", "2023-06-01")
	}
	if key != "" {
		list.header.Set(keyHeader[0], keyHeader[1])
	}
	return list
}

// Probe says how far the provider's address and key are right, without calling a model.
func (p *Provider) Probe(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, p.list.url, nil)
	if err != nil {
		return "", err
	}
	request.Header = p.list.header
	response, err := p.list.client.Do(request)
	if err != nil {
		return "", fmt.Errorf("%s does not answer; check its base_url and proxy: %s", p.Name, p.known.Hide(err.Error(), keyMask))
	}
	defer response.Body.Close()
	switch code := response.StatusCode; {
	case code == http.StatusOK:
		return "answers, and lists its models", nil
	case code == http.StatusUnauthorized:
		return "", fmt.Errorf("%s answers %s; check the key in the variable that its api_key_env names", p.Name, response.Status)
	case code >= http.StatusInternalServerError && code != http.StatusNotImplemented:
		return "", fmt.Errorf("%s answers %s; see whether it is up", p.Name, response.Status)
	}
	return fmt.Sprintf("answers %s for its list of models, so its key and its path are unchecked", response.Status), nil
}
