package godiscover

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/internal/addrlist"
	"example.com/muster/agent/retryjoin/internal/program"
)

const programName = "discover"

type provider struct {
	name string
	keys []retryjoin.Key
	args retryjoin.Args
}

func newProvider(name string, keys []retryjoin.Key, args retryjoin.Args) (retryjoin.Provider, error) {
	if _, err := exec.LookPath(programName); err != nil {
		return nil, errors.New("this provider needs go-discover's `discover` program on PATH; " +
			"install it with: go install github.com/hashicorp/go-discover/cmd/discover@latest")
	}
	for _, key := range keys {
		if key.Secret && key.Env == "" && args.Has(key.Name) {
			args.Warn(key.Name + " is visible in the process list during a look-up: `discover` takes it only as an argument")
		}
	}
	return &provider{name, keys, args}, nil
}

func (p *provider) Lookup(ctx context.Context) (retryjoin.Result, error) {
	result := retryjoin.Result{}
	argv, env, err := p.command()
	if err != nil {
		return result, err
	}
	out, err := program.Output(ctx, argv, env)
	if failure := (*program.Failure)(nil); errors.As(err, &failure) {
		failure.Stderr = withoutLogLines(failure.Stderr)
		return result, p.explain(failure)
	}
	result.Addrs, err = addrlist.Text(out)
	return result, err
}

// command leaves out -q, which would silence the program's error too.
func (p *provider) command() (argv, env []string, err error) {
	argv = []string{programName, "addrs", "provider=" + p.name}
	for _, key := range p.keys {
		value := p.args.Get(key.Name)
		if key.Secret {
			if value, err = p.args.Secret(key.Name); err != nil {
				return nil, nil, err
			}
		}
		on, notBool := strconv.ParseBool(value)
		switch {
		case value == "":
		case key.Name == "insecure" && notBool == nil && !on:
			env = append(env, key.Env+"=") // the program takes any value, even "false", for true
		case key.Name == "username" && p.name == "os": // go-discover's README spells it so, but the program reads only user_name
			if !p.args.Has("user_name") {
				argv = append(argv, "user_name="+quote(value))
			}
		case key.Secret && key.Env != "":
			env = append(env, key.Env+"="+value)
		default:
			argv = append(argv, key.Name+"="+quote(value))
		}
	}
	switch p.name {
	case "mdns": // it listens for the whole of its timeout, which must end before the deadline
		argv = append(argv, "timeout="+quote(min(5*time.Second, p.args.Timeout()*4/5).String()))
	case "vsphere":
		argv = append(argv, "timeout="+quote(p.args.Timeout().String()))
	}
	return argv, env, nil
}

// quote writes a value for the program, which joins its arguments with spaces and parses them again.
func quote(value string) string {
	if quoted := strconv.Quote(value); len(quoted) != len(value)+2 || strings.ContainsAny(value, " =") {
		return quoted
	}
	return value
}

func withoutLogLines(stderr string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(stderr, "\n"), func(line string) bool {
		return strings.Contains(line, "[DEBUG]") || strings.Contains(line, "[INFO]") || strings.HasPrefix(line, "Registered providers:")
	}), "\n")
}

// explain guesses the reason from the words that the vendors' libraries use.
func (p *provider) explain(failure *program.Failure) error {
	says := func(pattern string) bool { return regexp.MustCompile("(?i)" + pattern).MatchString(failure.Stderr) }
	known := &retryjoin.Error{Hint: "run `discover addrs provider=" + p.name + " …` by hand to see its log", Err: failure}
	switch {
	case says(`(^|[^\w.:-])429\b|too many requests|throttl|rate limit`):
		known.Reason, known.Hint = retryjoin.ReasonThrottled, "the agent backs off by itself; if this lasts, raise retry_interval"
	case says(`(^|[^\w.:-])40[13]\b|unauthori[sz]ed|forbidden|authentication failed|authfailure`):
		known.Reason = retryjoin.ReasonAccessDenied
		known.Hint = fmt.Sprintf("check that the credentials are valid and may list machines at %s", p.name)
	}
	return known
}
