package e2e

import (
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"google.golang.org/protobuf/encoding/protojson"

	pb "github.com/backstep-dev/backstep/proto/backstep/v1"
)

// demoUser is someone who tries the commands on the demo's runs.
type demoUser struct {
	*server
	// agent is examples/run, built.
	agent string
	// kettle claims a refund that failed, scratch makes one that works, and spender routes to a stronger model.
	kettle, scratch, spender string
}

// exampleAgent is examples/run, built.
var exampleAgent = filepath.Join(binDir, "run")

func newDemoUser(t *testing.T) demoUser {
	u := demoUser{server: serve(t, "--demo"), agent: exampleAgent}
	for words, id := range map[string]*string{"kettle": &u.kettle, "scratch": &u.scratch, "spent the most": &u.spender} {
		eventually(t, "the demo has run", func() bool {
			for _, run := range u.runs(t, "") {
				if strings.Contains(run.GetInput(), words) && !run.GetRunning() {
					*id = run.GetId()
				}
			}
			return *id != ""
		})
	}
	return u
}

// says runs a command, and expects its exit status and patterns in what it wrote, which it returns.
func (u demoUser) says(t *testing.T, status int, args []string, patterns ...string) string {
	t.Helper()
	stdout, stderr := u.client(t, status, "", args...)
	wantPatterns(t, stdout+stderr, patterns...)
	return stdout + stderr
}

func wantPatterns(t *testing.T, output string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(output) {
			t.Errorf("nothing matches %s in\n%s", pattern, output)
		}
	}
}

// lasting is a command that runs beside the test.
type lasting struct {
	*exec.Cmd
	output   lockedBuffer
	terminal *os.File
}

const onTerminal, onPipes = true, false

func (u demoUser) begin(t *testing.T, hasTerminal bool, args ...string) *lasting {
	l := &lasting{Cmd: command("backstep", args...)}
	l.Env = append(l.Env, "BACKSTEP_SERVER="+u.URL)
	if !hasTerminal {
		l.Stdout, l.Stderr = &l.output, &l.output
		must(t, l.Start())
	} else {
		terminal, err := pty.Start(l.Cmd)
		must(t, err)
		l.terminal = terminal
		t.Cleanup(func() { _ = terminal.Close() })
		go func() { _, _ = io.Copy(&l.output, terminal) }()
	}
	t.Cleanup(func() {
		_ = l.Process.Signal(syscall.SIGTERM)
		_ = l.Wait()
		if t.Failed() {
			t.Logf("%v wrote:\n%s", args, l.output.String())
		}
	})
	return l
}

func (l *lasting) await(t *testing.T, words string) {
	t.Helper()
	eventually(t, "it says "+words, func() bool { return strings.Contains(l.output.String(), words) })
}

func (l *lasting) exits(t *testing.T, status int) {
	t.Helper()
	if _ = l.Wait(); l.ProcessState.ExitCode() != status {
		t.Errorf("it exited with %d, want %d", l.ProcessState.ExitCode(), status)
	}
}

func TestReplayCommands(t *testing.T) {
	t.Parallel()
	u := newDemoUser(t)
	t.Run("replay", u.replays)
	t.Run("a paused fork", u.answersPauses)
	t.Run("runner", u.runsPrograms)
	t.Run("fixture and test", u.testsFixtures)
	t.Run("blame", func(t *testing.T) {
		u.says(t, 0, []string{"blame", u.kettle, "--check", "--max-samples=9"}, `every sample, about 9 forks`, `^Caps: .*\$5\.00`)
		u.says(t, 0, []string{"blame", u.kettle, "--step=2,7", "--on-approval=reuse"}, `^  2 +\d+/\d+ +\| +-+o\| +100%`, `^  7 `, `No step is to blame`)
		u.says(t, 3, []string{"blame", u.kettle, "--max-samples=3", "--on-approval=reuse"})
	})
}

func (u demoUser) replays(t *testing.T) {
	u.says(t, 0, []string{"replay", u.spender, "--list-steps"}, `^8 +\w+ +routing +scripted-large`, `^At step 8:\n  in program mode: --routing-decision`)
	u.says(t, 0, []string{"replay", u.kettle, "--step=2", "--check"}, `^Estimate +1 fork, 3 live model calls`, `^Caps `, `^ +1 +user +Please refund`)
	u.says(t, 2, []string{"replay", u.spender, "--step=8", "--routing-decision=x"}, `cannot honour --routing-decision here; program mode can`)
	if forks := u.runs(t, "project=demo&parent_run_id="+u.spender); len(forks) > 0 {
		t.Errorf("checks made %d forks", len(forks))
	}

	edit := []string{"replay", u.kettle, "--step=6", "--edit", tempFile(t, "edit.yaml", "\uFEFFtool_result:\r\n  refund_id: R-77\r\n  amount: 20\r\n")}
	link := regexp.MustCompile(`PASS +\S+/runs/(\w+)\?project=demo`).FindStringSubmatch(u.says(t, 0, edit))
	if link == nil || !strings.Contains(u.run(t, link[1]).GetFinalAnswer(), "R-77") {
		t.Errorf("the link %v leads to no fork with the edit", link)
	}
	reference := tempFile(t, "reference.json", `{"ignore_tool_calls": true, "outputs": ["R-99"]}`)
	u.says(t, 1, append(edit, "--reference", reference), `^FAIL .*\n  missing_output`)

	u.says(t, 0, []string{"replay", u.kettle, "--step=7", "--system-prompt=If a tool fails, say so.", "--control", "--samples=4"},
		`^edited +4 +0 +0 +100% \(51% to 100%\)`, `^control +0 +4 +0 +0% \(0% to 49%\)`, `^Effect: helped`)

	stdout, _ := u.client(t, 1, u.kettle+"\n"+u.scratch+"\n", "replay", "--on-approval=reuse", "--json")
	replay := &pb.Replay{}
	must(t, protojson.Unmarshal([]byte(stdout), replay))
	if group := replay.GetOutcome().GetEdited(); !slices.Equal(replay.GetRequest().GetParentRunIds(), []string{u.kettle, u.scratch}) || group.GetPassed() != 1 || group.GetFailed() != 1 {
		t.Error(stdout)
	}
}

func (u demoUser) answersPauses(t *testing.T) {
	paused := u.says(t, 3, []string{"replay", u.scratch}, `^PAUSED`, `the approval of refund_order`)
	_, resume, _ := strings.Cut(paused, "  backstep replay ")
	u.says(t, 0, append([]string{"replay"}, strings.Fields(resume)...), `^PASS`)

	for edit, turns := range map[string][][2]string{
		"--seed=1": {{"Grant it?", "y"}},
		"--user-message=Please refund order 1001, it broke.": {
			{`the result of lookup_order({"order_id":"1001"})`, `{"order_id":"1001","total":7,"status":"delivered"}`},
			{"the result of refund_order", `{"refund_id":"R-5","amount":7}`},
		},
	} {
		asking := u.begin(t, onTerminal, "replay", u.scratch, edit)
		for _, turn := range turns {
			asking.await(t, turn[0])
			_, err := asking.terminal.WriteString(turn[1] + "\n")
			must(t, err)
		}
		asking.await(t, "PASS")
		asking.exits(t, 0)
	}
}

func (u demoUser) runsPrograms(t *testing.T) {
	runner := u.begin(t, onPipes, "runner", "--agent=text-to-sql", "--parallel=2", "--", u.agent)
	stuck := u.begin(t, onPipes, "runner", "--agent=order-support", "--show-output", "--", "sh", "-c", "echo started; exec sleep 600")

	interrupted := u.begin(t, onPipes, "replay", u.kettle, "--mode=program")
	stuck.await(t, "| started")
	must(t, interrupted.Process.Signal(os.Interrupt))

	// The recording went on to the stronger model, and passed.
	u.says(t, 1, []string{"replay", u.spender, "--mode=program", "--step=8", "--routing-decision=scripted-small", "--samples=2"}, `^FAIL .*\nFAIL .*\n  unknown_table`)
	eventually(t, "each fork is logged", func() bool { return strings.Count(runner.output.String(), "the agent finished") == 2 })
	must(t, runner.Process.Signal(os.Interrupt))
	runner.exits(t, 0)

	interrupted.exits(t, 2)
	wantPatterns(t, interrupted.output.String(), `^The replay was cancelled`)
	stuck.await(t, "stopped: the replay was cancelled")
}
