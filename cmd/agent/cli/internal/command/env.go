package command

import (
	"fmt"
	"io"

	"example.com/muster/agent/config"
	"example.com/muster/agent/retryjoin"
)

// Env is a command's surroundings. cli.Env converts to it, and documents the fields.
type Env struct {
	Stdin     io.Reader
	Stdout    io.Writer
	Stderr    io.Writer
	Getenv    func(string) string
	Providers retryjoin.Registry
}

// ConfigOptions has a config read with this binary's providers and environment.
func (env *Env) ConfigOptions() config.Options {
	return config.Options{Registry: env.Providers, Getenv: env.Getenv}
}

// PrintWarnings reports a config's warnings on standard error.
func PrintWarnings(env *Env, warnings []config.Warning) {
	for _, w := range warnings {
		fmt.Fprintln(env.Stderr, "Warning:", w)
	}
}
