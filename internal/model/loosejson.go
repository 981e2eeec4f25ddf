package model

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// looseKeys says how to read an object that people write by hand. Keys are
// given in lower case without underscores.
type looseKeys struct {
	// aliases maps other spellings to a field's name.
	aliases map[string]string
	// absent maps the keys of features that Muster lacks to the reason. Clients
	// send them with empty values, which are accepted.
	absent map[string]string
}

// decode reads a JSON object into the struct v, ignoring case and underscores
// in its keys. Unknown keys are errors, so that a typo cannot disable a setting.
func (k looseKeys) decode(data []byte, v any) error {
	var raw map[string]json.RawMessage
	if err := json.Unmarshal(data, &raw); err != nil {
		var mismatch *json.UnmarshalTypeError
		if errors.As(err, &mismatch) {
			return fmt.Errorf("expected an object, found a JSON %s", mismatch.Value)
		}
		return err
	}
	fields := make(map[string]json.RawMessage, len(raw))
	for _, key := range slices.Sorted(maps.Keys(raw)) {
		value := raw[key]
		name := strings.ToLower(strings.ReplaceAll(key, "_", ""))
		if why, ok := k.absent[name]; ok {
			if !emptyJSON(value) {
				return fmt.Errorf("%s is not supported: %s", key, why)
			}
			continue
		}
		if alias, ok := k.aliases[name]; ok {
			name = alias
		}
		if _, twice := fields[name]; !twice || !emptyJSON(value) {
			fields[name] = value
		}
	}
	clean, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	dec := json.NewDecoder(bytes.NewReader(clean))
	dec.DisallowUnknownFields()
	return dec.Decode(v)
}

// emptyJSON reports whether data holds nothing but zero values.
func emptyJSON(data []byte) bool {
	dec := json.NewDecoder(bytes.NewReader(data))
	var v any
	return dec.Decode(&v) == nil && emptyValue(v)
}

func emptyValue(v any) bool {
	switch v := v.(type) {
	case map[string]any:
		for key, item := range v {
			// An empty sidecar block asks for a sidecar with default settings.
			sidecar := strings.EqualFold(strings.ReplaceAll(key, "_", ""), "SidecarService")
			if sidecar && item != nil || !emptyValue(item) {
				return false
			}
		}
		return true
	case []any:
		return len(v) == 0
	default:
		return v == nil || v == "" || v == false || v == 0.0
	}
}
