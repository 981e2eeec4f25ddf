package retryjoin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"example.com/muster/agent/retryjoin/internal/addrlist"
	"example.com/muster/agent/retryjoin/internal/program"
)

// execProvider runs a program that prints addresses.
type execProvider struct {
	argv    []string
	secrets *scrubber
}

// cutExec recognises exec=COMMAND. Since the command takes the rest of the entry, the port= and
// timeout= that every source has go before it.
func cutExec(entry string) (options []string, command string, ok bool) {
	for strings.HasPrefix(entry, "port=") || strings.HasPrefix(entry, "timeout=") {
		option := entry
		if end := strings.IndexFunc(entry, unicode.IsSpace); end >= 0 {
			option = entry[:end]
		}
		options, entry = append(options, option), skipSpace(entry[len(option):])
	}
	command, ok = strings.CutPrefix(entry, "exec=")
	return options, command, ok
}

func (s *Source) initExec(options []string, command string) error {
	common := Args{values: map[string]string{}}
	for _, option := range options {
		key, value, _ := strings.Cut(option, "=")
		if common.Has(key) {
			return fmt.Errorf("%q is given twice", key)
		}
		common.values[key] = value
	}
	if err := s.readCommonKeys(common, DefaultTimeout); err != nil {
		return err
	}
	argv, err := splitCommand(command)
	if err != nil {
		return fmt.Errorf("exec=: %w", err)
	}
	if len(argv) == 0 || argv[0] == "" {
		return errors.New("exec= needs a program, as in exec=/usr/local/bin/find-servers")
	}
	s.provider = execProvider{argv, s.secrets}
	s.identity = fmt.Sprintf("%d %v exec=%q", s.port, s.timeout, argv)
	s.secrets.fixed = secretArguments(argv[1:])
	// Nothing says which arguments are secret, so none is shown.
	s.shown = strings.Join(append(options, "exec="+quoteWord(argv[0], false)), " ")
	if len(argv) > 1 {
		s.shown += " " + hidden
	}
	return nil
}

func (p execProvider) Lookup(ctx context.Context) (Result, error) {
	result := Result{Query: "the output of " + p.argv[0]}
	out, err := program.Output(ctx, p.argv, nil)
	if failed := (*program.Failure)(nil); errors.As(err, &failed) {
		failed.Stderr = p.secrets.cleaner()(failed.Stderr, program.ShownStderr)
	}
	if err == nil {
		result.Addrs, err = addrlist.Text(out)
	}
	if err != nil && ctx.Err() != nil {
		return result, &Error{Hint: "if the program needs longer, start the entry with timeout=, as in timeout=1m exec=…", Err: err}
	} else if err != nil {
		return result, &Error{Hint: "run the program by hand as the agent's user; it must print addresses and exit 0", Err: err}
	}
	return result, nil
}

// splitCommand reads a JSON array, or words that single or double quotes may group. A backslash is
// literal, as Windows paths need, except in \" inside double quotes.
func splitCommand(command string) ([]string, error) {
	var argv []string
	if strings.HasPrefix(skipSpace(command), "[") {
		if json.Unmarshal([]byte(command), &argv) != nil {
			return nil, errors.New("a command that starts with [ must be a JSON array of strings")
		}
		return argv, nil
	}
	var word strings.Builder
	var quote rune
	inWord := false
	for runes := []rune(command); len(runes) > 0; runes = runes[1:] {
		switch r := runes[0]; {
		case quote == '"' && r == '\\' && len(runes) > 1 && runes[1] == '"':
			word.WriteRune('"')
			runes = runes[1:]
		case quote != 0 && r == quote:
			quote = 0
		case quote == 0 && (r == '"' || r == '\''):
			quote, inWord = r, true
		case quote == 0 && unicode.IsSpace(r):
			if inWord {
				argv = append(argv, word.String())
			}
			word.Reset()
			inWord = false
		default:
			word.WriteRune(r)
			inWord = true
		}
	}
	if quote != 0 {
		return nil, errors.New("a quote is never closed; if a path ends in a backslash, use single quotes")
	}
	if inWord {
		argv = append(argv, word.String())
	}
	return argv, nil
}

// secretArguments guesses which arguments to remove from the program's own messages: the X of
// token=X, --token X, "Authorization: Bearer X" and https://user:X@host.
func secretArguments(args []string) []string {
	var secrets []string
	for i, arg := range args {
		_, inURL := redactURL(arg)
		secrets = append(secrets, inURL...)
		if at := strings.IndexAny(arg, "=:"); at > 0 && soundsSecret(arg[:at]) {
			value := strings.TrimSpace(arg[at+1:])
			secrets = append(secrets, value, value[strings.LastIndexByte(value, ' ')+1:])
		} else if strings.HasPrefix(arg, "-") && soundsSecret(arg) && i+1 < len(args) {
			secrets = append(secrets, args[i+1])
		}
	}
	return secrets
}
