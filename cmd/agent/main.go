// Command agent is Muster: the agent and its command line.
package main

import (
	"os"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider"
	"example.com/muster/cmd/agent/cli"
)

func main() {
	providers := retryjoin.NewRegistry(provider.All()...)
	os.Exit(cli.Main(&cli.Env{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Getenv: os.Getenv, Providers: providers}, os.Args[1:]))
}
