// Goprovider is a complete Muster binary with a join source of its own: provider=range lists
// consecutive addresses. It builds unchanged in another module.
//
//	go run ./examples/sources/goprovider discover 'provider=range first=127.0.0.11 count=3'
package main

import (
	"os"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/file"
	"example.com/muster/cmd/agent/cli"
)

func main() {
	// Only the providers listed are linked. For the standard ones too, append to provider.All().
	providers := retryjoin.NewRegistry(spec(), file.Spec())
	os.Exit(cli.Main(&cli.Env{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Getenv: os.Getenv, Providers: providers}, os.Args[1:]))
}
