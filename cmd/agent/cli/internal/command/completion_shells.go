package command

import "strings"

func completionShells() map[string]completionShell {
	quote := func(text string, escapes ...string) string {
		return "'" + strings.NewReplacer(escapes...).Replace(text) + "'"
	}
	return map[string]completionShell{
		"bash": {bashCompletion, `	'%s') verbs='%s' opts='%s' ;;`, func(c completionChoice) string { return c.text }, " "},
		"zsh": {zshCompletion, `	'%s') verbs=(%s) opts=(%s) ;;`, func(c completionChoice) string {
			return quote(c.text+":"+c.summary, `'`, `'\''`)
		}, " "},
		"fish": {fishCompletion, "\tcase '%s'\n\t\tset verbs %s\n\t\tset opts %s", func(c completionChoice) string {
			return quote(c.text+"\t"+c.summary, `\`, `\\`, `'`, `\'`)
		}, " "},
		"powershell": {powershellCompletion, `		'%s' = @{ Verbs = @(%s); Opts = @(%s) }`, func(c completionChoice) string {
			return quote(c.text+" "+c.summary, `'`, `''`, "’", `''`, "‘", `''`)
		}, ", "},
	}
}

const bashCompletion = `# bash completion for @NAME@
__@ID@_place() {
	case $1 in
@TABLE@
	*) return 1 ;;
	esac
}

_@ID@() {
	local current=${COMP_WORDS[COMP_CWORD]} at='' verbs opts i
	__@ID@_place ''
	for ((i = 1; i < COMP_CWORD; i++)); do
		at+=/${COMP_WORDS[i]}
		__@ID@_place "$at" || { verbs=''; break; }
	done
	[[ $current == -* ]] && verbs=$opts
	COMPREPLY=($(compgen -W "$verbs" -- "$current"))
}

complete -o default -F _@ID@ @NAME@
`

const zshCompletion = `#compdef @NAME@
__@ID@_place() {
	case $1 in
@TABLE@
	*) return 1 ;;
	esac
}

_@ID@() {
	local at='' i
	local -a verbs opts
	__@ID@_place ''
	for ((i = 2; i < CURRENT; i++)); do
		at+=/$words[i]
		__@ID@_place $at || { verbs=(); break; }
	done
	if compset -P '-*='; then
		_files
	elif [[ $words[CURRENT] == -* ]]; then
		_describe option opts
	elif (($#verbs)); then
		_describe command verbs
	else
		_files
	fi
}

if [[ $funcstack[1] == _@NAME@ ]]; then
	_@ID@ "$@"
else
	compdef _@ID@ @NAME@
fi
`

const fishCompletion = `# fish completion for @NAME@
function __@ID@_place --no-scope-shadowing
	switch "$argv[1]"
@TABLE@
	case '*'
		return 1
	end
	return 0
end

function __@ID@_choices
	set -l at ''
	set -l verbs
	set -l opts
	set -l typed (commandline -opc)
	set -e typed[1]
	__@ID@_place ''
	for word in $typed
		set at "$at/$word"
		if not __@ID@_place $at
			set verbs
			break
		end
	end
	if string match -q -- '-*' (commandline -ct)
		set verbs $opts
	end
	string match -q -- '-*=*' (commandline -ct); and return 1
	set -q verbs[1]; and printf '%s\n' $verbs
end

complete -c @NAME@ -f -n '__@ID@_choices >/dev/null' -a '(__@ID@_choices)'
`

const powershellCompletion = `# PowerShell completion for @NAME@
Register-ArgumentCompleter -Native -CommandName '@NAME@', '@NAME@.exe' -ScriptBlock {
	param($current, $command, $cursor)
	$places = @{
@TABLE@
	}
	$at = ''
	$choices = $places[$at].Verbs
	foreach ($word in $command.CommandElements | Select-Object -Skip 1 | Where-Object { $_.Extent.EndOffset -lt $cursor }) {
		if (-not $places.ContainsKey("$at/$word")) { $choices = @(); break }
		$at = "$at/$word"
		$choices = $places[$at].Verbs
	}
	if ($current.StartsWith('-')) { $choices = $places[$at].Opts }
	foreach ($choice in $choices) {
		$text = $choice.Split(' ')[0]
		if ($text.StartsWith($current)) {
			[System.Management.Automation.CompletionResult]::new($text, $text, 'ParameterValue', $choice)
		}
	}
}
`
