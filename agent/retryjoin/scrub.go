package retryjoin

import (
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

const (
	hidden = "<hidden>"

	// Replacing anything shorter would shred a message, and show the secret by the holes it leaves.
	minSecretBytes = 4
	// Tokens rotate for as long as the agent runs, so only the most recently used are remembered.
	maxSecrets = 32
)

// scrubber removes one source's secrets from text that others wrote.
type scrubber struct {
	mu     sync.Mutex
	fixed  []string // from the join string; set before the source is shared
	recent []string
}

func (s *scrubber) add(secret string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.recent = append(slices.DeleteFunc(s.recent, func(old string) bool { return old == secret }), secret)
	if len(s.recent) > maxSecrets {
		s.recent = slices.Delete(s.recent, 0, 1)
	}
}

// cleaner returns a function that makes text one printable line without secrets, of at most limit
// bytes. It cuts last, so that no secret survives in part.
func (s *scrubber) cleaner() func(text string, limit int) string {
	s.mu.Lock()
	secrets := slices.Concat(s.fixed, s.recent)
	s.mu.Unlock()

	var forms []string
	for _, secret := range secrets {
		if len(secret) >= minSecretBytes {
			quoted := strconv.Quote(secret)
			forms = append(forms, secret, url.QueryEscape(secret), url.PathEscape(secret), quoted[1:len(quoted)-1])
		}
	}
	slices.SortFunc(forms, func(a, b string) int { return len(b) - len(a) })
	var pairs []string
	for _, form := range forms {
		pairs = append(pairs, form, hidden)
	}
	replacer := strings.NewReplacer(pairs...)
	return func(text string, limit int) string {
		words := strings.FieldsFunc(replacer.Replace(text), func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
		return clipText(strings.ToValidUTF8(strings.Join(words, " "), "?"), limit)
	}
}

func clipText(text string, limit int) string {
	const more = "…"
	if len(text) <= limit {
		return text
	}
	end := limit - len(more)
	for !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + more
}

// redactURL hides the user information and query of a value that is a URL, and returns those parts.
func redactURL(value string) (shown string, secrets []string) {
	if !strings.Contains(value, "://") {
		return value, nil
	}
	u, err := url.Parse(value)
	if err != nil {
		return hidden, []string{value}
	}
	if u.User == nil && u.RawQuery == "" {
		return value, nil
	}
	shown = u.Scheme + "://"
	if u.User != nil {
		shown += hidden + "@"
		password, ok := u.User.Password()
		if !ok {
			password = u.User.Username()
		}
		secrets = append(secrets, password)
	}
	shown += u.Host + u.EscapedPath()
	if u.RawQuery != "" {
		shown += "?" + hidden
		secrets = append(secrets, u.RawQuery)
		for name, values := range u.Query() {
			if soundsSecret(name) {
				secrets = append(secrets, values...)
			}
		}
	}
	return shown, secrets
}

// soundsSecret guesses whether a name that nobody declared introduces a secret.
func soundsSecret(name string) bool {
	name = strings.ToLower(name)
	if name == "tag_key" || name == "label_key" {
		return false
	}
	return slices.ContainsFunc([]string{"secret", "token", "pass", "key", "auth", "sig", "cred", "bearer"},
		func(word string) bool { return strings.Contains(name, word) })
}
