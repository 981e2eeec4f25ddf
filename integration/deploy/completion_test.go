//go:build outside

package deploy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"example.com/muster/integration/harness"
)

func TestCompletionInRealShells(t *testing.T) {
	t.Parallel()
	cases := []struct{ line, want, not string }{
		{"agent mem", "members", "put"},
		{"agent kv p", "put", "members"},
		{"agent operator raft ", "list-peers", "raft"},
		{"agent kv get -rec", "-recurse", "-recursor"},
		{"agent -server -bootstrap-e", "-bootstrap-expect", "members"},
		{"agent completion z", "zsh", "members"},
	}
	// Each prints the offers for one line. zsh's own functions work only in a terminal, so it has stand-ins.
	for shell, ask := range map[string]string{
		"bash": `COMP_LINE='%s'; read -ra COMP_WORDS <<<"${COMP_LINE}_"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); COMP_WORDS[-1]=${COMP_WORDS[-1]%%_}
			$(complete -p agent | grep -o '_agent'); echo "${COMPREPLY[@]}"`,
		"zsh":        `compset() { false }; _describe() { print -r -- ${${(P)2}%%%%:*} }; line='%s'; words=("${(@s: :)line}"); CURRENT=$#words; $_comps[agent]`,
		"fish":       `echo (complete -C '%s' | cut -f1)`,
		"powershell": `$line = '%s'; (TabExpansion2 $line $line.Length).CompletionMatches.CompletionText -join ' '`,
	} {
		t.Run(shell, func(t *testing.T) {
			t.Parallel()
			dir, script := t.TempDir(), harness.Run(t, nil, "completion", shell).Stdout
			if shell == "zsh" {
				script = "autoload -U compinit; compinit -u -D\n" + script
			}
			for _, c := range cases {
				script += fmt.Sprintf(ask, c.line) + "\n"
			}
			var out string
			if file := harness.WriteFile(t, dir+"/script.ps1", script); shell == "powershell" {
				out = powershell(t, dir, ". "+file)
			} else {
				out = run(t, dir, []string{"HOME=" + dir}, shell, file)
			}
			lines := strings.Split(strings.TrimSuffix(out, "\n"), "\n")
			if len(lines) != len(cases) {
				t.Fatalf("want %d lines:\n%s", len(cases), out)
			}
			for i, c := range cases {
				if offers := strings.Fields(lines[i]); !slices.Contains(offers, c.want) || slices.Contains(offers, c.not) {
					t.Errorf("%q offers %q; want %s, and not %s", c.line, offers, c.want, c.not)
				}
			}
		})
	}
}
