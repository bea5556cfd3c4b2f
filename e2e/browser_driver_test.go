package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/backstep-dev/backstep/internal/canon"
)

// browser is a tab of a real Chromium. The test fails on anything that the tab writes to its console,
// which includes exceptions, failed requests and breaches of the content security policy.
type browser struct {
	t       *testing.T
	tab     context.Context //nolint:containedctx // chromedp names a tab by a context.
	console lockedBuffer
	// read is how much of the console has been accounted for.
	read int
}

func findChromium(t *testing.T) string {
	t.Helper()
	for _, name := range []string{
		"chromium-headless-shell", "chromium", "chromium-browser", "google-chrome",
		"/Applications/Chromium.app/Contents/MacOS/Chromium", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
	} {
		if path, err := exec.LookPath(name); err == nil {
			return path
		}
	}
	const missing = "browser tests need Chromium or Google Chrome on the PATH"
	if os.Getenv("CI") == "true" {
		t.Fatal(missing)
	}
	t.Skip(missing)
	return ""
}

func newBrowser(t *testing.T) *browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(findChromium(t)), chromedp.WindowSize(1280, 900), chromedp.DisableGPU,
		chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		// Without a GPU, one pulsing dot keeps a core busy.
		chromedp.Flag("force-prefers-reduced-motion", true),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	allocator, quit := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(quit)
	tab, closeTab := chromedp.NewContext(allocator)
	t.Cleanup(closeTab)
	must(t, chromedp.Do(tab))

	b := &browser{t: t, tab: tab}
	messages := chromedp.Console(tab)
	go func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			fmt.Fprintln(&b.console, message)
		}
	}()
	t.Cleanup(func() {
		if complaints := b.complaints(); complaints != "" {
			t.Errorf("the browser's console has:\n%s", complaints)
		}
	})
	return b
}

// complaints returns what has reached the console since the last call.
func (b *browser) complaints() string {
	b.t.Helper()
	const marker = "log: up to date\n"
	eval[any](b, `console.log("up to date")`)
	eventually(b.t, "the console is read", func() bool { return strings.Contains(b.console.String()[b.read:], marker) })
	news, _, _ := strings.Cut(b.console.String()[b.read:], marker)
	b.read += len(news) + len(marker)
	// A test may focus a field before the page does, which is no fault of the page.
	return strings.ReplaceAll(news, "info: Autofocus processing was blocked because a document already has a focused element.\n", "")
}

func try[T any](b *browser, action chromedp.Action[T]) (T, error) {
	ctx, cancel := context.WithTimeout(b.tab, patience)
	defer cancel()
	return chromedp.Run(ctx, action)
}

func (b *browser) do(action chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	_, err := try(b, action)
	must(b.t, err)
}

func eval[T any](b *browser, script string) T {
	b.t.Helper()
	value, err := try(b, chromedp.Evaluate[T](script))
	must(b.t, err)
	return value
}

// await runs a script until it gives something other than null, through any navigation on the way.
func await[T any](b *browser, what, script string) T {
	b.t.Helper()
	script = `document.readyState === "complete" && document.fonts.status === "loaded" ? (` + script + `) ?? null : null`
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		value, err := try(b, chromedp.Evaluate[*T](script))
		if err == nil && value != nil {
			return *value
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("gave up waiting for %s (%v). The page says:\n%s", what, err, eval[string](b, "document.body.innerText.slice(0, 6000)"))
		}
	}
}

// finder is a script for the first element that matches a selector and visibly holds all the texts.
func finder(selector string, texts ...string) string {
	return fmt.Sprintf(`[...document.querySelectorAll(%s)].find((e) => e.checkVisibility() && %s.every((text) => e.innerText.includes(text)))`,
		canon.Marshal(selector), canon.Marshal(append([]string{}, texts...)))
}

func (b *browser) open(url string) {
	b.t.Helper()
	b.do(chromedp.Navigate(url))
}

// see waits for an element that holds the texts, and returns all of its text.
func (b *browser) see(selector string, texts ...string) string {
	b.t.Helper()
	return await[string](b, fmt.Sprintf("%s with %q", selector, texts), finder(selector, texts...)+"?.innerText")
}

// click presses the mouse on an element that holds the texts, once nothing covers it.
func (b *browser) click(selector string, texts ...string) {
	b.t.Helper()
	point := await[[2]float64](b, fmt.Sprintf("%s with %q to click", selector, texts), `((e) => {
		if (!e || document.querySelector("#detail.htmx-request, button.htmx-request")) return null;
		e.scrollIntoView({block: "center"});
		const box = e.getClientRects()[0], x = box.left + box.width / 2, y = box.top + box.height / 2;
		return e.contains(document.elementFromPoint(x, y)) ? [x, y] : null;
	})(`+finder(selector, texts...)+`)`)
	b.do(chromedp.MouseClickXY(point[0], point[1]))
}

// replaceText types over all that a field holds.
func (b *browser) replaceText(selector, text string) {
	b.t.Helper()
	b.click(selector)
	eval[any](b, "document.activeElement.select()")
	b.do(chromedp.KeyEvent(text))
}

// choose picks the option of a select by typing its start.
func (b *browser) choose(selector, start string) {
	b.t.Helper()
	b.see(selector)
	eval[any](b, finder(selector)+".focus()")
	b.do(chromedp.KeyEvent(start))
}

func (b *browser) count(selector string) int {
	b.t.Helper()
	return eval[int](b, "document.querySelectorAll("+canon.Marshal(selector)+").length")
}

// fact returns the value that an element lists under a name.
func (b *browser) fact(selector, name string) string {
	b.t.Helper()
	return await[string](b, fmt.Sprintf("the fact %q in %s", name, selector),
		fmt.Sprintf(`[...document.querySelectorAll(%s)].find((dt) => dt.innerText === %s)?.nextElementSibling.innerText`,
			canon.Marshal(selector+" dt"), canon.Marshal(name)))
}

// wantFacts checks facts, given as names and values in turn.
func (b *browser) wantFacts(selector string, facts ...string) {
	b.t.Helper()
	for pair := range slices.Chunk(facts, 2) {
		if got := b.fact(selector, pair[0]); got != pair[1] {
			b.t.Errorf("%s has %s %q, want %q", selector, pair[0], got, pair[1])
		}
	}
}

// selectStep clicks the timeline's row for a step, counted from 1, and waits for its pane.
func (b *browser) selectStep(n int) {
	b.t.Helper()
	b.openLoops()
	b.click(fmt.Sprintf(`#rows .row[data-n="%d"] .n`, n))
	b.see("#detail:not(.htmx-request) .position", fmt.Sprintf("step %d of", n))
}

func (b *browser) openLoops() {
	b.t.Helper()
	for b.see("#rows"); b.count(".loop:not([open])") > 0; {
		b.click(".loop:not([open]) > summary")
	}
}

// press types keys with no field in focus.
func (b *browser) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// typeAfter presses a shortcut that leads to a field, and types there. The driver also types the shortcut, which a keyboard does not.
func (b *browser) typeAfter(shortcut, text string) {
	b.t.Helper()
	b.press(shortcut)
	eval[any](b, "document.activeElement.select()")
	b.press(text)
}

// unfold opens everything that the pane has folded away.
func (b *browser) unfold() {
	b.t.Helper()
	for _, fold := range []string{"#detail .history", "#detail details:not([open]) > summary"} {
		for b.count(fold) > 0 {
			before := eval[int](b, `document.getElementById("detail").innerHTML.length`)
			b.click(fold)
			await[bool](b, "the fold to open", fmt.Sprintf(
				`!document.querySelector("button.htmx-request") && document.getElementById("detail").innerHTML.length !== %d || null`, before))
		}
	}
}

// wantNoSidewaysScroll checks that the page fits the window's width.
func (b *browser) wantNoSidewaysScroll() {
	b.t.Helper()
	if excess := eval[int](b, "document.documentElement.scrollWidth - document.documentElement.clientWidth"); excess > 0 {
		b.t.Errorf("%s is %d px wider than the window", eval[string](b, "location.href"), excess)
	}
}
