package main

import (
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/backstep-dev/backstep/internal/app"
)

// commands are those of all three programs.
func commands() (all []*kong.Node) {
	all = app.Backstep.Parser().Model.Leaves(true)
	return append(all, app.Collector.Parser().Model.Node, app.UI.Parser().Model.Node)
}

func flagsOf(command *kong.Node) []*kong.Flag {
	return slices.DeleteFunc(slices.Concat(command.AllFlags(true)...), func(f *kong.Flag) bool { return f.Name == "help" })
}

func writeFlags(p *page) error { //nolint:unparam // The other pages can fail.
	p.block("# Commands and flags")
	p.block("Each flag is also a variable: `--http-addr` is `BACKSTEP_HTTP_ADDR`. Those that say what `delete` deletes are not, nor is `--data` in `eval`.\n" +
		"[Running](../running.md) has the exit statuses.")
	for _, command := range commands() {
		p.block("## " + command.FullPath())
		p.block(plain(command.Help))
		if _, examples, has := strings.Cut(command.Detail, "Examples:\n"); has {
			p.block("```sh" + strings.ReplaceAll(examples, "\n  ", "\n") + "\n```")
		}
		var rows [][]string
		for _, argument := range command.Positional {
			rows = append(rows, []string{code(argument.Summary()), plain(argument.Help)})
		}
		for _, flag := range flagsOf(command) {
			usage := flag.String()
			if flag.Tag.Negatable != "" {
				usage = "--[no-]" + flag.Name
			}
			rows = append(rows, []string{code(usage), plain(flag.Help)})
		}
		p.table(rows, "Argument or flag", "Meaning")
	}
	return nil
}
