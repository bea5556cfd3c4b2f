package e2e

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
)

// kubernetes is an API server on loopback, with no node and no controller.
type kubernetes struct{ url, token, config string }

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	return listener.Addr().String()
}

func decoded(t *testing.T, text string) string {
	data, err := base64.StdEncoding.DecodeString(text)
	must(t, err)
	return string(data)
}

// daemon runs a tool until the test ends.
func daemon(t *testing.T, args ...string) {
	cmd, output := tool(t, args...), &lockedBuffer{}
	cmd.Stdout, cmd.Stderr = output, output
	must(t, cmd.Start())
	t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		if log := output.String(); t.Failed() {
			t.Logf("%s ended with:\n%s", args[0], log[max(len(log)-1500, 0):])
		}
	})
}

func startKubernetes(t *testing.T) *kubernetes {
	etcd, peer, address := "http://"+freeAddress(t), "http://"+freeAddress(t), freeAddress(t)
	daemon(t, "etcd", "--data-dir", t.TempDir(), "--unsafe-no-fsync", "--listen-client-urls", etcd, "--advertise-client-urls", etcd,
		"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)

	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(t, err)
	keyFile := tempFile(t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	k := &kubernetes{url: "https://" + address, token: rand.Text()}
	_, port, _ := net.SplitHostPort(address)
	daemon(t, "kube-apiserver", "--etcd-servers", etcd, "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port", port, "--cert-dir", t.TempDir(),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24", "--token-auth-file", tempFile(t, "tokens.csv", k.token+",admin,1,system:masters\n"),
		"--service-account-issuer", k.url, "--service-account-key-file", keyFile, "--service-account-signing-key-file", keyFile)
	k.config = tempFile(t, "kubeconfig", fmt.Sprintf(`{"apiVersion":"v1","kind":"Config","current-context":"a","contexts":[{"name":"a","context":{"cluster":"a","user":"a"}}],
		"clusters":[{"name":"a","cluster":{"server":%q,"insecure-skip-tls-verify":true}}],"users":[{"name":"a","user":{"token":%q}}]}`, k.url, k.token))
	must(t, os.Chmod(k.config, 0o600))
	eventually(t, "the API server is ready", func() bool { return k.call(t, "/readyz", "") == "ok" })
	return k
}

// call is a POST if it has a body. It returns nothing while the server does not answer.
func (k *kubernetes) call(t *testing.T, path, body string) string {
	request, err := http.NewRequestWithContext(t.Context(), map[bool]string{true: http.MethodGet, false: http.MethodPost}[body == ""], k.url+path, strings.NewReader(body))
	must(t, err)
	request.Header = http.Header{"Authorization": {"Bearer " + k.token}, "Content-Type": {"application/json"}}
	response, err := (&http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}).RoundTrip(request)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	reply, _ := io.ReadAll(response.Body)
	return string(reply)
}

func TestTheChartInstallsAndUpgradesInBothShapes(t *testing.T) {
	t.Parallel()
	k := startKubernetes(t)
	// These stand in for the Prometheus Operator's, and check nothing.
	for _, kind := range []string{"ServiceMonitor", "PrometheusRule"} {
		plural := strings.ToLower(kind) + "s"
		k.call(t, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", fmt.Sprintf(`{"metadata":{"name":"%s.monitoring.coreos.com"},"spec":{"group":"monitoring.coreos.com",
			"scope":"Namespaced","names":{"plural":%[1]q,"kind":%q},"versions":[{"name":"v1","served":true,"storage":true,
			"schema":{"openAPIV3Schema":{"type":"object","x-kubernetes-preserve-unknown-fields":true}}}]}}`, plural, kind))
		eventually(t, kind+" is served", func() bool { return strings.Contains(k.call(t, "/apis/monitoring.coreos.com/v1", ""), plural) })
	}
	for namespace, shape := range map[string]struct {
		flags []string
		want  map[string]string
	}{
		"one": {nil, map[string]string{"apps/v1/statefulsets": "server", "apps/v1/deployments": "", "policy/v1/poddisruptionbudgets": ""}},
		"many": {[]string{"-f", documentedValues(t)}, map[string]string{
			"apps/v1/statefulsets": "coordinator settler", "apps/v1/deployments": "collector ui", "autoscaling/v2/horizontalpodautoscalers": "collector",
			"policy/v1/poddisruptionbudgets": "collector settler ui", "networking.k8s.io/v1/ingresses": "grpc http", "networking.k8s.io/v1/networkpolicies": "backstep",
			"monitoring.coreos.com/v1/servicemonitors": "backstep", "monitoring.coreos.com/v1/prometheusrules": "backstep",
		}},
	} {
		// The server then warns of any pod that the strictest standard would refuse.
		k.call(t, "/api/v1/namespaces", fmt.Sprintf(`{"metadata":{"name":%q,"labels":{"pod-security.kubernetes.io/warn":"restricted"}}}`, namespace))
		helm := func(verb string, more ...string) (key, config string) {
			out := succeed(t, tool(t, append(append([]string{"helm", verb, "backstep", chart, "--kubeconfig", k.config, "-n", namespace}, shape.flags...), more...)...))
			if strings.Contains(strings.ToLower(out), "warning") {
				t.Errorf("helm %s says %s", verb, out)
			}
			return gjson.Get(k.call(t, "/api/v1/namespaces/"+namespace+"/secrets/backstep-admin-key", ""), "data.admin-key").Str,
				gjson.Get(k.call(t, "/apis/apps/v1/namespaces/"+namespace+"/statefulsets", ""), "items.0.spec.template.metadata.annotations.checksum/config").Str
		}
		key, config := helm("install")
		if keptKey, newConfig := helm("upgrade", "--set", "image.tag=next,settlers.replicas=5,config.retention.default=7d"); key == "" || keptKey != key || newConfig == config {
			t.Errorf("%s: an upgrade must keep the key, and restart the pods for a new config", namespace)
		}
		for resource, want := range shape.want {
			at := strings.LastIndex(resource, "/")
			var names []string
			for _, name := range gjson.Get(k.call(t, "/apis/"+resource[:at]+"/namespaces/"+namespace+resource[at:], ""), "items.#.metadata.name").Array() {
				names = append(names, strings.TrimPrefix(name.Str, "backstep-"))
			}
			if got := strings.Join(names, " "); got != want {
				t.Errorf("%s has the %s %q, want %q", namespace, resource, got, want)
			}
		}
	}
}
