package kvcmd

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/model"
	"example.com/muster/internal/textenc"
)

// kvImportWriters is how many keys are written at once, so that they share the servers' disk syncs.
const kvImportWriters = 16

// kvExported is one key in Consul's export format.
type kvExported struct {
	Key   string `json:"key"`
	Flags uint64 `json:"flags"`
	// Value is in base 64.
	Value string `json:"value"`
}

func kvExport(fs *flag.FlagSet) command.Action {
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 0, 1); err != nil {
			return err
		}
		entries, err := kvRead[model.KVEntry](ctx, api, kvKeyArg(args), url.Values{"recurse": {""}})
		if err != nil {
			return err
		}
		exported := make([]kvExported, len(entries))
		for i, e := range entries {
			exported[i] = kvExported{Key: e.Key, Flags: e.Flags, Value: base64.StdEncoding.EncodeToString(e.Value)}
		}
		out := json.NewEncoder(env.Stdout)
		out.SetIndent("", "\t")
		return out.Encode(exported)
	})
}

func kvImport(fs *flag.FlagSet) command.Action {
	prefix := fs.String("prefix", "", "`folder` to put every key under")
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 1, 1); err != nil {
			return err
		}
		data, err := kvDataArg(env, args[0])
		if err != nil {
			return err
		}
		entries, err := kvParseExport(data)
		if err != nil {
			if !strings.HasPrefix(args[0], "@") && strings.HasSuffix(strings.ToLower(args[0]), ".json") {
				return command.UsageError("to import a file, write @" + args[0])
			}
			return fmt.Errorf("%w; nothing was imported", err)
		}
		if folder := strings.Trim(*prefix, "/"); folder != "" {
			for i := range entries {
				entries[i].Key = folder + "/" + entries[i].Key
			}
		}
		return kvStoreAll(ctx, env, api, entries)
	})
}

// kvParseExport checks and decodes a whole export. Of a repeated key, the last value counts.
func kvParseExport(data []byte) ([]model.KVEntry, error) {
	text, err := textenc.Decode(data)
	if err != nil {
		return nil, err
	}
	in := json.NewDecoder(strings.NewReader(text))
	in.DisallowUnknownFields()
	if open, _ := in.Token(); open != json.Delim('[') {
		return nil, errors.New("the data is not a JSON array, as kv export writes it")
	}
	var entries []model.KVEntry
	places := map[string]int{}
	for n := 1; in.More(); n++ {
		start := int(in.InputOffset())
		e, err := kvParseEntry(in)
		if err != nil {
			start = len(text) - len(strings.TrimLeft(text[start:], ", \t\r\n"))
			return nil, fmt.Errorf("entry %d, at line %d: %w", n, 1+strings.Count(text[:start], "\n"), err)
		}
		if at, repeated := places[e.Key]; repeated {
			entries[at] = e
		} else {
			places[e.Key], entries = len(entries), append(entries, e)
		}
	}
	if closing, _ := in.Token(); closing != json.Delim(']') {
		return nil, errors.New("the data is cut off: its array has no closing bracket")
	}
	if _, err := in.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("the data goes on after its array; import each export by itself")
	}
	return entries, nil
}

func kvStoreAll(ctx context.Context, env *command.Env, api *apiclient.Client, entries []model.KVEntry) error {
	// Only the agent knows its size limit. A value that may be past it goes first and alone.
	batches := slices.Collect(slices.Chunk(entries, kvImportWriters))
	if i := kvLargest(entries); i >= 0 && len(entries[i].Value) > model.DefaultKVMaxValueSize {
		entries[0], entries[i] = entries[i], entries[0]
		batches = slices.AppendSeq([][]model.KVEntry{entries[:1]}, slices.Chunk(entries[1:], kvImportWriters))
	}
	stored := 0
	for _, batch := range batches {
		var writers sync.WaitGroup
		errs := make([]error, len(batch))
		for i, e := range batch {
			writers.Go(func() {
				if _, err := kvWrite(ctx, api, http.MethodPut, e.Key, url.Values{"flags": {strconv.FormatUint(e.Flags, 10)}}, e.Value); err != nil {
					errs[i] = fmt.Errorf("writing %q: %w", e.Key, err)
				}
			})
		}
		writers.Wait()
		for i, e := range batch {
			if errs[i] == nil {
				stored++
				fmt.Fprintln(env.Stdout, "Imported:", e.Key)
			}
		}
		if err := cmp.Or(errs...); err != nil {
			return fmt.Errorf("%w; %d of %d keys were imported, and it is safe to import them all again", err, stored, len(entries))
		}
	}
	return nil
}

// kvLargest returns the place of the largest value, or -1.
func kvLargest(entries []model.KVEntry) int {
	largest := -1
	for i, e := range entries {
		if largest < 0 || len(e.Value) > len(entries[largest].Value) {
			largest = i
		}
	}
	return largest
}
