// Package file reads addresses from a local file: provider=file.
//
// It is meant for outside programs that choose which providers to link.
package file

import (
	"context"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/internal/addrlist"
	"example.com/muster/internal/textenc"
)

// Spec declares the provider.
func Spec() retryjoin.Spec {
	return retryjoin.Spec{
		Name:  "file",
		Local: true,
		Keys:  []retryjoin.Key{{Name: "path", Required: true, Local: true, Mistakes: []string{"file", "filename", "name"}}},
		New:   func(args retryjoin.Args) (retryjoin.Provider, error) { return provider{args.Get("path")}, nil },
	}
}

type provider struct{ path string }

func (p provider) Lookup(context.Context) (retryjoin.Result, error) {
	result := retryjoin.Result{Query: "the file " + p.path}
	text, err := textenc.ReadFile(p.path, addrlist.MaxBytes)
	if err == nil {
		result.Addrs, err = addrlist.Text([]byte(text))
	}
	if err != nil {
		return result, &retryjoin.Error{Hint: "write one address a line to " + p.path + ", readable by the agent's user", Err: err}
	}
	return result, nil
}
