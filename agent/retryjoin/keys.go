package retryjoin

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
)

// initSpec checks pairs against spec and builds the provider.
func (s *Source) initSpec(spec Spec, pairs []keyValue, remote bool) error {
	keys := slices.Concat(spec.Keys, []Key{{Name: "provider"}, {Name: "port"}, {Name: "timeout"}})
	args := Args{keys: keys, values: map[string]string{}, secrets: s.secrets}
	shown := []string{"provider=" + spec.Name}
	var identity []string
	for _, p := range pairs {
		key, ok := findKey(keys, p.key)
		if !ok {
			return unknownKey(p, keys)
		}
		if _, repeated := args.values[p.key]; repeated {
			return repeatedKey(p.key, keys)
		}
		if remote && key.Local {
			return fmt.Errorf("%s= is %w", p.key, ErrLocalOnly)
		}
		if err := checkValue(key, p.value); err != nil {
			return err
		}
		args.values[p.key] = p.value
		identity = append(identity, fmt.Sprintf("%q=%q", p.key, p.value))

		value, secrets := redactURL(p.value)
		if key.Secret {
			value, secrets = hidden, []string{p.value}
		}
		s.secrets.fixed = append(s.secrets.fixed, secrets...)
		if p.key != "provider" {
			shown = append(shown, quoteWord(p.key, true)+"="+quoteWord(value, false))
		}
	}
	slices.Sort(identity)
	s.shown, s.identity = strings.Join(shown, " "), strings.Join(identity, " ")

	if err := checkPresence(args); err != nil {
		return err
	}
	if err := s.readCommonKeys(args, cmp.Or(spec.Timeout, DefaultTimeout)); err != nil {
		return err
	}
	args.timeout = s.timeout
	args.warn = func(text string) { s.warnings = append(s.warnings, text) }
	var err error
	if s.provider, err = spec.New(args); err != nil {
		return errors.New(s.secrets.cleaner()(err.Error(), maxMessageBytes))
	}
	return nil
}

func (s *Source) readCommonKeys(args Args, timeout time.Duration) (err error) {
	if args.Has("port") {
		if s.port, err = parsePortNumber(args.Get("port")); err != nil {
			return err
		}
	}
	s.timeout = timeout
	if args.Has("timeout") {
		if s.timeout, err = time.ParseDuration(args.Get("timeout")); err != nil || s.timeout <= 0 {
			return errors.New("timeout must be a positive duration with a unit, such as 10s")
		}
	}
	return nil
}

func checkValue(key Key, value string) error {
	if key.Local && strings.ContainsFunc(value, unicode.IsControl) {
		return fmt.Errorf("%s holds a control character: a backslash inside double quotes starts an escape; "+
			"double each backslash, or use single quotes", key.Name)
	}
	if value == "" || len(key.Values) == 0 || slices.Contains(key.Values, value) {
		return nil
	}
	return fmt.Errorf("%s must be one of: %s", key.Name, strings.Join(key.Values, ", "))
}

func checkPresence(args Args) error {
	for _, key := range args.keys {
		ways := key.Name + "="
		if key.Secret {
			ways = fmt.Sprintf("%[1]s=, %[1]s%[2]s= or %[1]s%[3]s=", key.Name, fromFile, fromEnv)
			given := slices.DeleteFunc([]string{"", fromFile, fromEnv}, func(form string) bool { return args.values[key.Name+form] == "" })
			if len(given) > 1 {
				return fmt.Errorf("give only one of %s", ways)
			}
		}
		if key.Required && !args.Has(key.Name) {
			if key.Env != "" {
				ways += ", or set " + key.Env
			}
			return fmt.Errorf("%s is required; add %s", key.Name, ways)
		}
	}
	return nil
}

func unknownKey(p keyValue, keys []Key) error {
	var names, secretForms []string
	for _, key := range keys {
		if slices.Contains(key.Mistakes, p.key) {
			return fmt.Errorf("unknown key %q; did you mean %q?", p.key, key.Name)
		}
		if strings.HasSuffix(key.Name, ":") {
			names = append(names, key.Name+"NAME")
		} else if key.Name != "provider" {
			names = append(names, key.Name)
		}
		if key.Secret {
			secretForms = append(secretForms, key.Name+fromFile, key.Name+fromEnv)
		}
	}
	problem := "unknown key " + p.label
	if !strings.HasPrefix(p.label, `"`) {
		problem = "unknown key in " + p.label
	}
	if near := nearestName(p.key, slices.Concat(names, secretForms)); near != "" {
		return fmt.Errorf("%s; did you mean %q?", problem, near)
	}
	return fmt.Errorf("%s; the keys are: %s", problem, strings.Join(names, ", "))
}

func repeatedKey(name string, keys []Key) error {
	for _, key := range keys {
		if stem, ok := strings.CutSuffix(key.Name, ":"); ok && strings.HasPrefix(name, stem+"_") {
			return fmt.Errorf("%q is given twice; write each further %s as %sNAME=VALUE", name, stem, key.Name)
		}
	}
	return fmt.Errorf("%q is given twice; use a separate list item for each query", name)
}
