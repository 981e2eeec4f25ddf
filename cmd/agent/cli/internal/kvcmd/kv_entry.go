package kvcmd

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"example.com/muster/internal/model"
)

// kvImported is one entry of an export, which other tools may have rewritten.
type kvImported struct {
	Key   string          `json:"key"`
	Flags json.RawMessage `json:"flags"`
	Value string          `json:"value"`
	// Consul Enterprise writes these two.
	Namespace string `json:"namespace"`
	Partition string `json:"partition"`
}

func kvParseEntry(in *json.Decoder) (model.KVEntry, error) {
	var e kvImported
	if err := in.Decode(&e); err != nil {
		return model.KVEntry{}, e.explain(err)
	}
	flags, whole := kvParseFlags(e.Flags)
	value, err := base64.StdEncoding.DecodeString(e.Value)
	switch {
	case e.Key == "":
		err = errors.New("it has no key")
	case !whole:
		err = fmt.Errorf("the flags of %q must be a whole number from 0 to %d", e.Key, uint64(math.MaxUint64))
	case err != nil:
		err = fmt.Errorf("the value of %q is not base 64", e.Key)
	case cmp.Or(e.Namespace, "default") != "default" || cmp.Or(e.Partition, "default") != "default":
		err = fmt.Errorf("%q is in a namespace or partition, which Muster lacks; remove those fields and use -prefix", e.Key)
	}
	return model.KVEntry{Key: e.Key, Flags: flags, Value: value}, err
}

// explain words the decoder's error. The decoder reads on past a wrong field, so the key is known.
func (e kvImported) explain(err error) error {
	wrong, mistyped := errors.AsType[*json.UnmarshalTypeError](err)
	field, unknown := strings.CutPrefix(err.Error(), "json: unknown field ")
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF):
		return errors.New("it is cut off")
	case unknown:
		return fmt.Errorf("%q has the unknown field %.64s; the fields are key, flags and value", e.Key, field)
	case !mistyped:
		return fmt.Errorf("it is not valid JSON: %w", err)
	case wrong.Field == "":
		return errors.New("it is not an object with a key, flags and a value")
	case wrong.Field == "key":
		return errors.New("its key must be a string")
	}
	return fmt.Errorf("the %s of %q must be a string", wrong.Field, e.Key)
}

// kvDecimal bounds the digits and the exponent, and with them the work of reading a number exactly.
var kvDecimal = regexp.MustCompile(`^-?\d{1,40}(\.\d{1,40})?([eE][-+]?\d{1,3})?$`)

// kvParseFlags reads a whole number in any decimal spelling, quoted or not. A float64 would round it.
func kvParseFlags(raw json.RawMessage) (flags uint64, ok bool) {
	text := string(raw)
	if flags, err := strconv.ParseUint(text, 10, 64); err == nil || text == "" || text == "null" {
		return flags, true
	}
	_ = json.Unmarshal(raw, &text) // it changes only if it is a string
	if text = strings.TrimSpace(text); !kvDecimal.MatchString(text) {
		return 0, false
	}
	n, ok := new(big.Rat).SetString(text)
	if !ok || !n.IsInt() || !n.Num().IsUint64() {
		return 0, false
	}
	return n.Num().Uint64(), true
}
