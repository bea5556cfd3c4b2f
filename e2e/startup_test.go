package e2e

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestAFailedStartNamesItsCause(t *testing.T) {
	t.Parallel()
	data := t.TempDir()
	running := serve(t, "--data", data)
	closed, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	closed.Close()
	config := func(text string) string {
		path := filepath.Join(t.TempDir(), "backstep.yaml")
		must(t, os.WriteFile(path, []byte(text), 0o600))
		return "--config=" + path
	}
	const provider = "providers:\n  - name: a\n    api: openai-chat\n    base_url: http://127.0.0.1:1/v1\n"
	for flag, want := range map[string]string{
		"--grpc-addr=" + running.GRPC: "--grpc-addr",
		"--data=" + data:              data,
		"--clickhouse=clickhouse://user:secret@" + closed.Addr().String(): "connection refused",
		"--engine=" + filepath.Join(data, "none.so"):                      "none.so",
		"--idle-timeout=0s":                              "--idle-timeout",
		"--config=" + filepath.Join(data, "none.yaml"):   "none.yaml",
		config(provider + "    api_key: secret\n"):       `backstep.yaml:5: unknown field "api_key"`,
		config(provider + "    api_key_env: sk-secret"):  "not the key itself",
		config(provider + "    api_key_env: UNSET_KEY"):  "UNSET_KEY, which is not set",
		config("providers:\n  - name: a\n    api: chat"): `api is "chat"`,
	} {
		cmd := command("backstep", slices.Concat([]string{"serve", "--data", t.TempDir()}, dashboardPorts, otlpPorts, []string{flag})...)
		output, _ := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != 2 || !strings.Contains(string(output), want) || strings.Contains(string(output), "secret") {
			t.Errorf("%s: exit %d, %s", flag, cmd.ProcessState.ExitCode(), output)
		}
	}
}

func TestFlagsAreAlsoVariables(t *testing.T) {
	t.Parallel()
	output, err := command("backstep", "serve", "--help").CombinedOutput()
	must(t, err)
	for _, name := range []string{"DATA", "CONFIG", "CLICKHOUSE", "DEMO", "HTTP_ADDR", "GRPC_ADDR", "OTLP_HTTP_ADDR", "OTLP_GRPC_ADDR"} {
		if !strings.Contains(string(output), "$BACKSTEP_"+name+")") {
			t.Errorf("no flag is read from BACKSTEP_%s:\n%s", name, output)
		}
	}
}

func TestTheDataIsUnderHOMEByDefault(t *testing.T) {
	t.Parallel()
	home, cmd := t.TempDir(), command("backstep", slices.Concat([]string{"doctor"}, dashboardPorts, otlpPorts)...)
	cache, err := os.UserCacheDir()
	must(t, err)
	cmd.Env = append(cmd.Env, "HOME="+home, "XDG_CACHE_HOME="+cache)
	if out := succeed(t, cmd); !strings.Contains(out, "free for "+filepath.Join(home, ".backstep")) {
		t.Errorf("the doctor says %s", out)
	}
}
