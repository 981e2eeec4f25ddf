package retryjoin

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"example.com/muster/internal/textenc"
)

const (
	fromFile = "_file"
	fromEnv  = "_env"

	maxSecretBytes = 64 << 10
)

// Args are the checked keys of one join string. An empty value counts as absent.
type Args struct {
	keys    []Key
	values  map[string]string
	timeout time.Duration
	secrets *scrubber
	warn    func(string)
}

// Get returns a key's value, or else that of its Key.Env variable. Use Secret for secret keys.
func (a Args) Get(name string) string {
	if value := a.values[name]; value != "" {
		return value
	}
	if key, ok := findKey(a.keys, name); ok && key.Env != "" {
		return os.Getenv(key.Env)
	}
	return ""
}

// Has reports whether a key is given in any way, without reading a secret's file.
func (a Args) Has(name string) bool {
	return a.Get(name) != "" || a.values[name+fromFile] != "" || a.values[name+fromEnv] != ""
}

// Bool returns a key's value as a boolean, false when it is absent.
func (a Args) Bool(name string) (bool, error) {
	if !a.Has(name) {
		return false, nil
	}
	b, err := strconv.ParseBool(a.Get(name))
	if err != nil {
		return false, fmt.Errorf("%s must be true or false", name)
	}
	return b, nil
}

// Family returns the keys that start with prefix, such as "tag:", by the rest of their names.
func (a Args) Family(prefix string) map[string]string {
	family := map[string]string{}
	for name, value := range a.values {
		if rest, ok := strings.CutPrefix(name, prefix); ok {
			family[rest] = value
		}
	}
	return family
}

// Timeout returns the time that one look-up may take.
func (a Args) Timeout() time.Duration { return a.timeout }

// Secret returns a secret key's value, or "" when it is absent. Call it in each look-up: it reads
// NAME_file afresh, so that a secret can be rotated, or delivered after the agent has started.
func (a Args) Secret(name string) (string, error) {
	value := a.Get(name)
	var err error
	if path := a.values[name+fromFile]; path != "" {
		value, err = readSecret(path)
		if err != nil {
			err = fmt.Errorf("%s%s: %w", name, fromFile, err)
		}
	} else if variable := a.values[name+fromEnv]; variable != "" {
		if value = strings.TrimSpace(os.Getenv(variable)); value == "" {
			err = fmt.Errorf("%s%s: the variable %s is not set", name, fromEnv, variable)
		}
	}
	if err != nil {
		return "", &Error{Reason: ReasonNoCredentials, Hint: "make the secret available to the agent's process", Err: err}
	}
	a.Hide(value)
	return value, nil
}

// Hide keeps a secret that the provider obtained itself, such as an access token, out of all output.
func (a Args) Hide(secret string) { a.secrets.add(secret) }

// Warn reports something odd that Spec.New accepts. It may be called only from there.
func (a Args) Warn(text string) { a.warn(text) }

func readSecret(path string) (string, error) {
	text, err := textenc.ReadFile(path, maxSecretBytes)
	if err != nil {
		return "", err
	}
	secret := strings.TrimSpace(text)
	if secret == "" {
		return "", fmt.Errorf("%s is empty", path)
	}
	return secret, nil
}

// findKey returns the declaration that covers name, which may be a secret's _file or _env form.
func findKey(keys []Key, name string) (Key, bool) {
	for _, key := range keys {
		if strings.HasSuffix(key.Name, ":") {
			if len(name) > len(key.Name) && strings.HasPrefix(name, key.Name) {
				return key, true
			}
		} else if name == key.Name {
			return key, true
		} else if key.Secret && (name == key.Name+fromFile || name == key.Name+fromEnv) {
			return Key{Name: name, Local: true}, true
		}
	}
	return Key{}, false
}
