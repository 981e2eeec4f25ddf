package auditlog

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/agent/internal/logging"
)

// fakeDisk fails or stalls when it is told to.
type fakeDisk struct {
	mu      sync.Mutex
	lines   []string
	err     error
	stalled chan struct{}
}

func (d *fakeDisk) WriteLine(line []byte) error {
	d.mu.Lock()
	stalled := d.stalled
	d.mu.Unlock()
	if stalled != nil {
		<-stalled
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.err == nil {
		d.lines = append(d.lines, string(line))
	}
	return d.err
}

func (*fakeDisk) Close() error { return nil }

func (d *fakeDisk) set(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
}

func openOn(t *testing.T, d *fakeDisk) *Log {
	l, err := open(Options{Logger: hclog.NewNullLogger()}, func() (destination, error) { return d, nil })
	if err != nil {
		t.Fatal(err)
	}
	return l
}

func put(l *Log, key string) {
	r := httptest.NewRequest(http.MethodPut, "/v1/kv/"+url.PathEscape(key), nil)
	r.Header.Set("User-Agent", key)
	e := l.Begin(r, Show(r, "/v1/kv/*"), Caller{})
	e.Concerns(Target{Verb: "set", Kind: "key", Name: key})
	e.End(http.StatusOK, false)
}

func TestACallersTextStaysText(t *testing.T) {
	d := &fakeDisk{}
	l := openOn(t, d)
	const key = "a\"}\n{\"forged\":1}\r\x1b[2J\u009b\u202e\u2028\x7f\U000e0001é"
	put(l, key)
	_ = l.Close()
	if len(d.lines) != 2 {
		t.Fatalf("lines: %q", d.lines)
	}
	var got event[payload]
	for _, line := range d.lines {
		if err := json.Unmarshal([]byte(line), &got); err != nil || strings.ContainsFunc(strings.TrimSuffix(line, "\n"), func(c rune) bool { return !unicode.IsPrint(c) }) {
			t.Errorf("%q: %v", line, err)
		}
	}
	if path, _ := url.PathUnescape(got.Payload.Request.Endpoint); got.Payload.Targets[0].Name != key || got.Payload.Request.UserAgent != key || path != "/v1/kv/"+key {
		t.Errorf("the text has changed: %+v", got.Payload)
	}
}

func TestABadDiskHoldsNoRequestUpAndEveryEventIsAccountedFor(t *testing.T) {
	for name, fault := range map[string]func(d *fakeDisk) (mend func()){
		"no space": func(d *fakeDisk) func() {
			d.err = errors.New("no space")
			return func() { d.err = nil }
		},
		"a write has taken over": func(d *fakeDisk) func() {
			d.stalled = make(chan struct{})
			return func() { close(d.stalled) }
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			d := &fakeDisk{}
			mend := fault(d)
			l := openOn(t, d)
			defer l.Close()
			const events = 300
			began, line := time.Now(), []byte(strings.Repeat(" ", 100<<10))
			for range events {
				l.queue.add(line)
			}
			if time.Since(began) > 0 || l.queue.size > maxQueued {
				t.Errorf("%s: waited for %v, and holds %d bytes", name, time.Since(began), l.queue.size)
			}
			time.Sleep(5 * time.Second)
			if f := l.Trouble(); f == nil || !strings.Contains(f.Detail, name) {
				t.Errorf("%s: the trouble is %v", name, f)
			}
			d.set(mend)
			time.Sleep(5 * time.Second)
			synctest.Wait()
			var last event[gap]
			if err := json.Unmarshal([]byte(d.lines[len(d.lines)-1]), &last); err != nil || last.Payload.Lost == 0 || last.Payload.Lost+len(d.lines)-1 != events {
				t.Errorf("%s: %d lines, and the last is %+v: %v", name, len(d.lines), last, err)
			}
			if f := l.Trouble(); f == nil || !strings.Contains(f.Detail, "has lost") {
				t.Errorf("%s: after the loss the trouble is %v", name, f)
			}
			if time.Sleep(lossShownFor); l.Trouble() != nil {
				t.Errorf("%s: the trouble stays: %v", name, l.Trouble())
			}
		})
	}
}

func TestAStalledDiskHoldsUpNeitherTheStartNorTheStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers := make(chan struct{})
		defer close(answers)
		l, err := open(Options{Logger: hclog.NewNullLogger()}, func() (destination, error) {
			<-answers
			return &fakeDisk{}, nil
		})
		if synctest.Wait(); err != nil || l.Trouble() == nil {
			t.Fatalf("got %v, and the trouble %v", err, l.Trouble())
		}
		put(l, "k")
		_ = l.Close()
	})
}

func TestAPathThatCannotBeWrittenIsRefused(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	_, err := Open(Options{File: logging.FileOptions{Path: filepath.Join(file, "audit.json")}, Logger: hclog.NewNullLogger()})
	if err == nil || !strings.Contains(err.Error(), "set the sink's path") {
		t.Errorf("got %v", err)
	}
}

func TestOnlyWhatIsListedIsShown(t *testing.T) {
	for _, c := range []struct {
		pattern, target, want string
		whole                 bool
	}{
		{"/v1/kv/*", "/v1/kv/a%0Ab?cas=3&token=SECRET", "/v1/kv/a%0Ab?cas=3", true},
		{"/v1/kv/*", "/v1/kv/a?SECRET&filter=SECRET", "/v1/kv/a", false},
		{"/v1/kv/*", "/v1/kv/a?x=%zzSECRET", "/v1/kv/a", false},
		{"/v1/kv/*", "/v1/kv/" + strings.Repeat("k", 1<<20), "/v1/kv/" + strings.Repeat("k", maxName-7) + "…", true},
		{"/v1/agent/join/*", "/v1/agent/join/secret_access_key=SECRET?wan", "/v1/agent/join/<hidden>?wan=", false},
		{"/v1/acl/token/*", "/v1/acl/token/SECRET", "/v1/acl/token/<hidden>", false},
		{"/v1/query/*", "/v1/query/SECRET/execute", "/v1/query/<hidden>", false},
		{"/v1/agent/token/*", "/v1/agent/token/default", "/v1/agent/token/default", true},
		{"/v1/agent/token/*", "/v1/agent/token/SECRET", "/v1/agent/token/<hidden>", false},
		{"/v1/not/invented/yet/*", "/v1/not/invented/yet/SECRET?key=SECRET", "/v1/not/invented/yet/<hidden>", false},
		{"", "/v1/acl/info/SECRET", "<hidden>", false},
	} {
		if s := Show(httptest.NewRequest(http.MethodGet, c.target, nil), c.pattern); s.URL() != c.want || s.Whole != c.whole {
			t.Errorf("%.60s is shown as %.60s, whole: %t", c.target, s.URL(), s.Whole)
		}
	}
}
