package kvapi

import (
	"cmp"
	"net/http"
	"strconv"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
)

func missingKey() error { return httpapi.BadRequest("Missing key name") }

func notFound() (httpapi.Reply, error) { return httpapi.Reply{Status: http.StatusNotFound}, nil }

func getKV(c *httpapi.Call) error {
	switch {
	case c.Flag("changes"):
		return getChanges(c)
	case c.Flag("keys"):
		return getKeys(c)
	case c.Flag("recurse"):
		return httpapi.ReadList(c, calls.KVList, c.Rest, renderEntries)
	case c.Rest == "":
		return missingKey()
	case c.Flag("raw"):
		return httpapi.Read(c, calls.KVGet, c.Rest, renderValue)
	}
	return httpapi.Read(c, calls.KVGet, c.Rest, renderEntry)
}

func getKeys(c *httpapi.Call) error {
	// Consul also takes this misspelling, which old clients send.
	separator := cmp.Or(c.Query.Get("separator"), c.Query.Get("seperator")) //nolint:misspell // See above.
	q := calls.KVKeysRequest{Prefix: c.Rest, Separator: separator}
	return httpapi.ReadList(c, calls.KVKeys, q, func(keys []string) (httpapi.Reply, error) {
		switch {
		case len(keys) > 0:
			return httpapi.JSON(keys)
		case q.Prefix == "":
			return httpapi.JSON([]string{})
		}
		return notFound()
	})
}

func getChanges(c *httpapi.Call) error {
	o, err := c.ReadOptions()
	switch {
	case err != nil:
		return err
	case !c.Flag("recurse") || c.Flag("keys"):
		return httpapi.BadRequest("?changes needs ?recurse, and does not go with ?keys")
	}
	if c.Writer.Header().Set("X-Changes-Since", strconv.FormatUint(o.MinIndex, 10)); o.MinIndex == 0 {
		return httpapi.ReadChanges(c, calls.KVList, c.Rest)
	}
	return httpapi.ReadChanges(c, calls.KVChanges, calls.KVChangesRequest{Prefix: c.Rest, Since: o.MinIndex})
}

func renderEntries(entries []*model.KVEntry) (httpapi.Reply, error) {
	if len(entries) == 0 {
		return notFound()
	}
	return httpapi.JSON(entries)
}

func renderEntry(e *model.KVEntry) (httpapi.Reply, error) {
	if e == nil {
		return notFound()
	}
	return httpapi.JSON([1]*model.KVEntry{e})
}

func renderValue(e *model.KVEntry) (httpapi.Reply, error) {
	if e == nil {
		return notFound()
	}
	return httpapi.Reply{Status: http.StatusOK, ContentType: "text/plain", Body: e.Value}, nil
}

func (o Options) putKV(c *httpapi.Call) (err error) {
	if c.Rest == "" {
		return missingKey()
	}
	op := model.KVOp{Verb: model.KVSet, Key: c.Rest}
	if len(c.Query) > 0 {
		if err := readPutParameters(c, &op); err != nil {
			return err
		}
	}
	if op.Value, err = c.Body(o.MaxValueSize); err != nil {
		return err
	}
	return httpapi.Write(c, calls.KVApply, op)
}

func readPutParameters(c *httpapi.Call, op *model.KVOp) (err error) {
	if err := atMostOne(c, "acquire", "cas", "release"); err != nil {
		return err
	}
	if op.Flags, err = c.Uint("flags"); err != nil {
		return err
	}
	switch {
	case c.Query.Has("cas"):
		op.Verb = model.KVCAS
		op.Index, err = c.Uint("cas")
	case c.Query.Has("acquire"):
		op.Verb, op.Session = model.KVLock, c.Query.Get("acquire")
	case c.Query.Has("release"):
		op.Verb, op.Session = model.KVUnlock, c.Query.Get("release")
	}
	return err
}

func deleteKV(c *httpapi.Call) (err error) {
	if err := atMostOne(c, "cas", "recurse"); err != nil {
		return err
	}
	op := model.KVOp{Verb: model.KVDelete, Key: c.Rest}
	switch {
	case c.Flag("recurse"):
		op.Verb = model.KVDeleteTree
	case c.Rest == "":
		return missingKey()
	case c.Query.Has("cas"):
		op.Verb = model.KVDeleteCAS
		if op.Index, err = c.Uint("cas"); err != nil {
			return err
		}
	}
	return httpapi.Write(c, calls.KVApply, op)
}

func atMostOne(c *httpapi.Call, names ...string) error {
	first := ""
	for _, name := range names {
		if !c.Query.Has(name) {
			continue
		}
		if first != "" {
			return httpapi.BadRequest("Conflicting flags: %s and %s", first, name)
		}
		first = name
	}
	return nil
}
