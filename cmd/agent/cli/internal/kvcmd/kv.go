package kvcmd

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/model"
	"example.com/muster/internal/textenc"
)

// kvMaxInput bounds a value or an export that is read from a file or from standard input.
const kvMaxInput = 1 << 30

func kvCommands() []command.Command {
	return []command.Command{
		{Name: "kv get", Args: "[KEY_OR_PREFIX]", Summary: "Print a value, or the keys or values under a prefix", Setup: kvGet,
			Help: "  agent kv get redis/port\n  agent kv get -recurse redis/\n  agent kv get -keys"},
		{Name: "kv put", Args: "KEY [DATA]", Summary: "Store a value", Setup: kvPut,
			Help: "DATA is the value, @FILE for a file's bytes, or - for standard input.\n\n  agent kv put redis/port 6379\n  agent kv put -cas -modify-index=844 redis/config @redis.conf"},
		{Name: "kv delete", Args: "KEY_OR_PREFIX", Summary: "Delete a key, or all keys under a prefix", Setup: kvDelete,
			Help: "Deleting a key that does not exist succeeds.\n\n  agent kv delete -recurse redis/"},
		{Name: "kv export", Args: "[PREFIX]", Summary: "Print the keys under a prefix as JSON, in Consul's export format", Setup: kvExport,
			Help: "  agent kv export redis/ > redis.json"},
		{Name: "kv import", Args: "DATA", Summary: "Store the keys of an export from Muster or Consul", Setup: kvImport,
			Help: "DATA is the JSON, @FILE, or - for standard input. All of it is checked before a key is written.\n\n  consul kv export -http-addr=old:8500 | agent kv import -"},
	}
}

// kvKeyArg returns the first argument without a leading slash, as Consul's commands do.
func kvKeyArg(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return strings.TrimPrefix(args[0], "/")
}

// kvRefused reports an ordinary negative answer in the words that scripts written for Consul expect.
func kvRefused(env *command.Env, format string, args ...any) error {
	fmt.Fprintf(env.Stderr, "Error! "+format+"\n", args...)
	return command.ExitStatus(1)
}

// kvRead returns a list from /v1/kv, which is empty if nothing matches.
func kvRead[T any](ctx context.Context, api *apiclient.Client, key string, query url.Values) ([]T, error) {
	list, err := apiclient.Get[[]T](ctx, api, "/v1/kv/"+key, query)
	if apiclient.IsStatus(err, http.StatusNotFound) {
		return nil, nil
	}
	return list, err
}

func kvWrite(ctx context.Context, api *apiclient.Client, method, key string, query url.Values, value []byte) (bool, error) {
	ok, _, err := apiclient.Call[bool](ctx, api, apiclient.Request{Method: method, Path: "/v1/kv/" + key, Query: query, Body: bytes.NewReader(value)})
	return ok, err
}

func kvGet(fs *flag.FlagSet) command.Action {
	encode := fs.Bool("base64", false, "print values in base 64")
	detailed := fs.Bool("detailed", false, "also print the flags, indexes and session")
	keys := fs.Bool("keys", false, "list the keys under the prefix, without values")
	recurse := fs.Bool("recurse", false, "print every key and value under the prefix")
	separator := fs.String("separator", "/", "with -keys, list only up to this `text`; empty lists all")
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 0, 1); err != nil {
			return err
		}
		key, query := kvKeyArg(args), url.Values{}
		switch {
		case *keys && (!*recurse || !*detailed):
			if *recurse {
				*separator = ""
			}
			names, err := kvRead[string](ctx, api, key, url.Values{"keys": {""}, "separator": {*separator}})
			for _, name := range names {
				fmt.Fprintln(env.Stdout, name)
			}
			return err
		case *recurse:
			query.Set("recurse", "")
		case key == "":
			return command.UsageError("name a key, or use -keys or -recurse")
		}
		entries, err := kvRead[model.KVEntry](ctx, api, key, query)
		if err == nil && len(entries) == 0 && !*recurse {
			return kvRefused(env, "No key exists at: %s", key)
		}
		for i := 0; i < len(entries) && err == nil; i++ {
			e, value := entries[i], string(entries[i].Value)
			if *encode {
				value = base64.StdEncoding.EncodeToString(e.Value)
			}
			switch {
			case *detailed:
				err = kvPrintDetails(env.Stdout, e, value, i > 0)
			case *recurse:
				_, err = fmt.Fprintf(env.Stdout, "%s:%s\n", e.Key, value)
			default:
				_, err = fmt.Fprintln(env.Stdout, value)
			}
		}
		return err
	})
}

func kvPrintDetails(w io.Writer, e model.KVEntry, value string, gap bool) error {
	if gap {
		fmt.Fprintln(w)
	}
	// A tabwriter would rewrite the tabs inside a value.
	_, err := fmt.Fprintf(w, `CreateIndex      %d
Flags            %d
Key              %s
LockIndex        %d
ModifyIndex      %d
Session          %s
Value            %s
`, e.CreateIndex, e.Flags, e.Key, e.LockIndex, e.ModifyIndex, cmp.Or(e.Session, "-"), value)
	return err
}

// kvCASFlags declares -cas and -modify-index. The result adds the condition to a query.
func kvCASFlags(fs *flag.FlagSet) func(url.Values) error {
	cas := fs.Bool("cas", false, "act only if the key's ModifyIndex is -modify-index")
	index := fs.Uint64("modify-index", 0, "the `index` that -cas expects; 0 stands for a key that does not exist")
	return func(query url.Values) error {
		given := false
		fs.Visit(func(f *flag.Flag) { given = given || f.Name == "modify-index" })
		switch {
		case *cas && !given:
			return command.UsageError("Must specify -modify-index with -cas!")
		case !*cas && *index != 0:
			return command.UsageError("Cannot specify -modify-index without -cas!")
		case *cas:
			query.Set("cas", strconv.FormatUint(*index, 10))
		}
		return nil
	}
}

func kvPut(fs *flag.FlagSet) command.Action {
	acquire := fs.Bool("acquire", false, "also take the key's lock for -session")
	release := fs.Bool("release", false, "also give up the key's lock, which -session holds")
	session := fs.String("session", "", "session `ID` for -acquire or -release")
	decode := fs.Bool("base64", false, "DATA is in base 64")
	flags := fs.Uint64("flags", 0, "a `number` to store with the value")
	addCAS := kvCASFlags(fs)
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		key, query := kvKeyArg(args), url.Values{"flags": {strconv.FormatUint(*flags, 10)}}
		if err := cmp.Or(command.WantArgs(args, 1, 2), addCAS(query)); err != nil {
			return err
		}
		success, failure := "Data written to: "+key, "Did not write to "+key+": CAS failed"
		if *acquire {
			query.Set("acquire", *session)
			success, failure = "Lock acquired on: "+key, "Did not acquire lock"
		}
		if *release {
			query.Set("release", *session)
			success, failure = "Lock released on: "+key, "Did not release lock"
		}
		if (*acquire || *release) && *session == "" {
			return command.UsageError("-acquire and -release need -session")
		}
		value, err := kvValueArg(env, args[1:], *decode)
		if err != nil {
			return err
		}
		return kvChange(ctx, env, api, http.MethodPut, key, query, value, success, failure)
	})
}

func kvChange(ctx context.Context, env *command.Env, api *apiclient.Client, method, key string, query url.Values, value []byte, success, failure string) error {
	ok, err := kvWrite(ctx, api, method, key, query, value)
	if err != nil {
		return err
	}
	if !ok {
		return kvRefused(env, "%s", failure)
	}
	fmt.Fprintln(env.Stdout, "Success!", success)
	return nil
}

func kvValueArg(env *command.Env, args []string, encoded bool) ([]byte, error) {
	if len(args) == 0 {
		return nil, nil
	}
	data, err := kvDataArg(env, args[0])
	if err != nil || !encoded {
		return data, err
	}
	text, err := textenc.Decode(data)
	if err == nil {
		data, err = base64.StdEncoding.DecodeString(strings.TrimSpace(text))
	}
	if err != nil {
		return nil, fmt.Errorf("DATA is not base 64: %w", err)
	}
	return data, nil
}

// kvDataArg returns the bytes that an argument stands for: a file, standard input or itself.
func kvDataArg(env *command.Env, arg string) ([]byte, error) {
	in := env.Stdin
	if path, isFile := strings.CutPrefix(arg, "@"); isFile {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	} else if arg != "-" {
		return []byte(arg), nil
	}
	data, err := io.ReadAll(io.LimitReader(in, kvMaxInput+1))
	if len(data) > kvMaxInput {
		return nil, fmt.Errorf("the input is larger than %d bytes; split it", kvMaxInput)
	}
	return data, err
}

func kvDelete(fs *flag.FlagSet) command.Action {
	recurse := fs.Bool("recurse", false, "delete every key that starts with the prefix; with no prefix, every key")
	addCAS := kvCASFlags(fs)
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		key, query := kvKeyArg(args), url.Values{}
		if err := cmp.Or(command.WantArgs(args, 0, 1), addCAS(query)); err != nil {
			return err
		}
		success := "Deleted key: " + key
		switch {
		case *recurse && query.Has("cas"):
			return command.UsageError("Cannot specify both -cas and -recurse!")
		case *recurse:
			query.Set("recurse", "")
			success = "Deleted keys with prefix: " + key
		case key == "":
			return command.UsageError("name a key, or use -recurse")
		}
		return kvChange(ctx, env, api, http.MethodDelete, key, query, nil, success, "Did not delete key "+key+": CAS failed")
	})
}
