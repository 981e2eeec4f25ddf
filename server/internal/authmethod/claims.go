package authmethod

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"example.com/muster/internal/model"
)

const (
	maxMappings  = 128
	maxListItems = 1024
)

func checkMappings(setting string, mappings map[string]string) error {
	if len(mappings) > maxMappings {
		return fmt.Errorf("%s may hold %d claims", setting, maxMappings)
	}
	names := slices.Sorted(maps.Values(mappings))
	for i, name := range names {
		if name == "" || (i > 0 && name == names[i-1]) {
			return fmt.Errorf("%s must give each claim a name of its own, and %.64q is not one", setting, name)
		}
	}
	return nil
}

// mapClaims fills in the attributes. A claim that the token lacks leaves its attribute absent.
func mapClaims(payload []byte, c model.ACLJWTConfig, id *Identity) error {
	var claims any
	dec := json.NewDecoder(bytes.NewReader(payload))
	dec.UseNumber()
	if err := dec.Decode(&claims); err != nil {
		return err
	}
	id.Values, id.Lists = map[string]string{}, map[string][]string{}
	for claim, name := range c.ClaimMappings {
		if found := lookUp(claims, claim); found != nil {
			text, ok := scalar(found)
			if !ok {
				return fmt.Errorf("the claim %q is a list or an object, which ClaimMappings cannot hold", claim)
			}
			id.Values["value."+name] = text
		}
	}
	for claim, name := range c.ListClaimMappings {
		found := lookUp(claims, claim)
		if found == nil {
			continue
		}
		items, ok := found.([]any)
		if !ok {
			items = []any{found}
		}
		if len(items) > maxListItems {
			return fmt.Errorf("the claim %q has more than %d items", claim, maxListItems)
		}
		list := []string{}
		for _, item := range items {
			text, ok := scalar(item)
			if !ok {
				return fmt.Errorf("the claim %q holds something other than strings, numbers and booleans", claim)
			}
			if text != "" {
				list = append(list, text)
			}
		}
		id.Lists["list."+name] = list
	}
	return nil
}

// lookUp finds a claim by name or, if that begins with a slash, by JSON pointer.
func lookUp(at any, claim string) any {
	pointer, ok := strings.CutPrefix(claim, "/")
	if !ok {
		object, _ := at.(map[string]any)
		return object[claim]
	}
	for part := range strings.SplitSeq(pointer, "/") {
		switch parent := at.(type) {
		case map[string]any:
			at = parent[strings.NewReplacer("~1", "/", "~0", "~").Replace(part)]
		case []any:
			i, err := strconv.Atoi(part)
			if err != nil || i < 0 || i >= len(parent) {
				return nil
			}
			at = parent[i]
		default:
			return nil
		}
	}
	return at
}

func scalar(v any) (string, bool) {
	switch v := v.(type) {
	case string:
		return v, true
	case bool:
		return strconv.FormatBool(v), true
	case json.Number:
		// A float would give two large IDs the same value.
		if !strings.ContainsAny(v.String(), "eE") {
			whole, _, _ := strings.Cut(v.String(), ".")
			return whole, true
		}
		f, err := v.Float64()
		whole, _, _ := strings.Cut(strconv.FormatFloat(f, 'f', -1, 64), ".")
		return whole, err == nil
	}
	return "", false
}
