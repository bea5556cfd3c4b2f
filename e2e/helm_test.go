package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v4"

	"github.com/backstep-dev/backstep/internal/canon"
	"github.com/backstep-dev/backstep/internal/testengine"
	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

const chart = "../deploy/helm"

var installTools = sync.OnceValues(exec.Command("../.ci/tool", "helm", "version").CombinedOutput)

// tool runs one of those that .ci/tool installs, with no settings of the caller's for Kubernetes.
func tool(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	if _, err := exec.LookPath("micromamba"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("it needs micromamba, which fetches Helm and Kubernetes")
	}
	if out, err := installTools(); err != nil {
		t.Fatalf("install Helm: %v\n%s", err, out)
	}
	cmd := exec.Command("../.ci/tool", args...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), regexp.MustCompile(`^(KUBE|HELM_|ETCD_)`).MatchString), "KUBECONFIG="+filepath.Join(t.TempDir(), "none"))
	return cmd
}

func succeed(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd.Args, err, out)
	}
	return string(out)
}

// documentedValues turn on every part of the chart.
func documentedValues(t *testing.T) string {
	return tempFile(t, "values.yaml", regexp.MustCompile("(?s)```yaml\n(# values.yaml.*?)```").FindStringSubmatch(readFile(t, "../docs/install.md"))[1])
}

// rendered holds a release's objects by KIND/NAME.
type rendered map[string]gjson.Result

func render(t *testing.T, flags ...string) rendered {
	objects := rendered{}
	decoder := yaml.NewDecoder(strings.NewReader(succeed(t, tool(t, append([]string{"helm", "template", "backstep", chart, "--kube-version=1.34.0"}, flags...)...))))
	for {
		var document any
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return objects
		} else if must(t, err); document != nil {
			object := gjson.Parse(canon.Marshal(document))
			objects[object.Get("kind").Str+"/"+object.Get("metadata.name").Str] = object
		}
	}
}

// startPod does what a kubelet would, with folders for volumes and free ports of loopback for the pod's own.
// secrets are by NAME/KEY, and services gives the URL that stands for a Service's.
func (r rendered) startPod(t *testing.T, workload string, index int, secrets, services map[string]string) *server {
	pod := r[workload].Get("spec.template.spec")
	container := pod.Get("containers.0")
	var env, replacements []string
	for _, variable := range container.Get("env").Array() {
		name, value := variable.Get("name").Str, variable.Get("value").Str
		if from := variable.Get("valueFrom.secretKeyRef"); from.Exists() {
			value = secrets[from.Get("name").Str+"/"+from.Get("key").Str]
		} else if variable.Get("valueFrom.fieldRef.fieldPath").Str == "metadata.labels['apps.kubernetes.io/pod-index']" {
			value = fmt.Sprint(index)
		}
		env, replacements = append(env, name+"="+value), append(replacements, "$("+name+")", value)
	}
	for _, mount := range container.Get("volumeMounts").Array() {
		dir := t.TempDir()
		for file, text := range r["ConfigMap/"+pod.Get(`volumes.#(name=="`+mount.Get("name").Str+`").configMap.name`).Str].Get("data").Map() {
			must(t, os.WriteFile(filepath.Join(dir, file), []byte(text.Str), 0o400))
		}
		replacements = append(replacements, "="+mount.Get("mountPath").Str, "="+dir)
	}
	for _, port := range container.Get("ports").Array() {
		flag := "--" + port.Get("name").Str + "-addr="
		replacements = append(replacements, flag+":"+port.Get("containerPort").Raw, flag+"127.0.0.1:0")
	}
	for name, url := range services {
		replacements = append(replacements, "http://"+name+":"+r["Service/"+name].Get("spec.ports.0.port").Raw, url)
	}
	var args []string
	for _, arg := range container.Get("args").Array() {
		args = append(args, strings.NewReplacer(replacements...).Replace(arg.Str))
	}
	if slices.ContainsFunc(args, regexp.MustCompile(`-addr=:`).MatchString) {
		t.Fatalf("%s listens on a port that it does not declare: %v", workload, args)
	}
	cmd := command(container.Get("command.0").Str, args...)
	for _, name := range []string{"GRPC", "OTLP_HTTP", "OTLP_GRPC"} {
		cmd.Env = append(cmd.Env, "BACKSTEP_"+name+"_ADDR=127.0.0.1:0")
	}
	cmd.Env = append(cmd.Env, env...)
	s := startCommand(t, cmd)
	for _, probe := range []string{"startupProbe", "livenessProbe", "readinessProbe"} {
		s.wantPage(t, container.Get(probe+".httpGet.path").Str, http.StatusOK, "ok")
	}
	return s
}

// wantBehind checks that a Service leads to a workload's ports.
func (r rendered) wantBehind(t *testing.T, service, workload string) {
	spec, pod := r["Service/"+service].Get("spec"), r[workload].Get("spec.template")
	for label, value := range spec.Get("selector").Map() {
		if pod.Get("metadata.labels").Map()[label].Str != value.Str {
			t.Errorf("%s does not select %s", service, workload)
		}
	}
	for _, port := range append(spec.Get("ports.#.targetPort").Array(), spec.Get("ports.0.targetPort")) {
		if !pod.Get(`spec.containers.0.ports.#(name=="` + port.Str + `")`).Exists() {
			t.Errorf("%s lacks the port %q of %s", workload, port.Str, service)
		}
	}
}

// wantTracesGraded returns one of them.
func wantTracesGraded(t *testing.T, collector, ui *server, key string) *pb.Run {
	const runs = 8
	if err := collector.exportOverHTTP(t.Context(), "default", newTrace(99).addRoot().protobuf()); err == nil || !strings.HasPrefix(err.Error(), "401") {
		t.Errorf("an export without a key gives %v", err)
	}
	for n := range runs {
		must(t, collector.exportOverHTTP(t.Context(), "default", newTrace(n+1).addRoot().addLookup("shipped", "It has shipped.").protobuf(), "X-Api-Key", key))
	}
	eventually(t, "the runs are graded", func() bool {
		return len(callWith(t, ui, key, "/runs?query=is:finished", "", &pb.ListRunsResponse{}).GetRuns()) == runs
	})
	return callWith(t, ui, key, "/runs/"+newTrace(1).id.String(), "", &pb.Run{})
}

func TestTheChartsOnePodDoesTheJob(t *testing.T) {
	t.Parallel()
	r := render(t)
	const workload = "StatefulSet/backstep-server"
	r.wantBehind(t, "backstep", workload)
	r.wantBehind(t, "backstep-otlp", workload)
	key := decoded(t, r["Secret/backstep-admin-key"].Get("data.admin-key").Str)
	s := r.startPod(t, workload, 0, map[string]string{"backstep-admin-key/admin-key": key}, nil)
	if run := wantTracesGraded(t, s, s, key); run.GetVerdict() != pb.Verdict_VERDICT_PASS {
		t.Errorf("the run is %v", run)
	}
}

func TestTheChartsManyPodsDoTheJob(t *testing.T) {
	t.Parallel()
	r := render(t, "-f", documentedValues(t), "--set", "adminKey.secretName=mine,policy.budgets.model_calls=1")
	secrets := map[string]string{"mine/admin-key": adminKey, "clickhouse/dsn": testengine.DSN(t), "models/openai": modelKey}
	for service, workload := range map[string]string{
		"backstep": "Deployment/backstep-ui", "backstep-otlp": "Deployment/backstep-collector", "backstep-coordinator": "StatefulSet/backstep-coordinator", "backstep-pods": "StatefulSet/backstep-settler",
	} {
		r.wantBehind(t, service, workload)
	}
	coordinator := r.startPod(t, "StatefulSet/backstep-coordinator", 0, secrets, nil)
	ui := r.startPod(t, "Deployment/backstep-ui", 0, secrets, map[string]string{"backstep-coordinator": coordinator.URL})
	for index := range int(r["StatefulSet/backstep-settler"].Get("spec.replicas").Int()) {
		r.startPod(t, "StatefulSet/backstep-settler", index, secrets, nil)
	}
	run := wantTracesGraded(t, r.startPod(t, "Deployment/backstep-collector", 0, secrets, nil), ui, adminKey)
	if run.GetVerdict() != pb.Verdict_VERDICT_FAIL {
		t.Errorf("the policy did not fail %v", run)
	}
	// Only the coordinator checks a replay, and only the config has a provider. None is called.
	if check := callWith(t, ui, adminKey, "/replays:check", replayBody(run.GetId(), run.GetSteps()[1].GetId(), ""), &pb.ReplayCheck{}); check.GetProvider() != "openai" {
		t.Errorf("the check is %v", check)
	}
}

func TestPrometheusEvaluatesTheExampleRules(t *testing.T) {
	t.Parallel()
	rules, address := readFile(t, chart+"/files/alerts.yaml"), freeAddress(t)
	config := fmt.Sprintf("global: {evaluation_interval: 1s}\nrule_files: [%q]", tempFile(t, "alerts.yaml", rules))
	daemon(t, "prometheus", "--config.file", tempFile(t, "prometheus.yaml", config), "--web.listen-address", address, "--storage.tsdb.path", t.TempDir())
	eventually(t, "every rule is evaluated", func() bool {
		response, err := http.Get("http://" + address + "/api/v1/rules")
		if err != nil {
			return false
		}
		defer response.Body.Close()
		listed, _ := io.ReadAll(response.Body)
		return strings.Count(string(listed), `"health":"ok"`) == strings.Count(rules, "- alert:")
	})
}

func TestTheChartChecksItsValues(t *testing.T) {
	t.Parallel()
	succeed(t, tool(t, "helm", "lint", "--strict", chart, "--kube-version=1.34.0", "-f", documentedValues(t)))
	for value, words := range map[string]string{"setlers.replicas=2": "setlers", "settlers.replicas=0": "replicas", "config.tls.cert_file=a": "tls", "coordinator.replicas=2": "replicas"} {
		if out, err := tool(t, "helm", "template", chart, "--kube-version=1.34.0", "--set", value).CombinedOutput(); err == nil || !strings.Contains(string(out), words) {
			t.Errorf("%s gives %v: %.300s", value, err, out)
		}
	}
}
