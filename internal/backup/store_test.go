package backup

import (
	"bytes"
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// mockS3 has one bucket, called bucket.
type mockS3 struct {
	// lax ignores conditions. hides answers 403 for a missing key, as S3 does to one who may list only a prefix.
	lax, hides bool

	mu      sync.Mutex
	objects map[string][]byte
	lastPut http.Header
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code><Message>No.</Message><RequestId>R123</RequestId></Error>", code)
}

func etag(data []byte) string { return fmt.Sprintf(`"%x"`, md5.Sum(data)) }

func (m *mockS3) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	m.mu.Lock()
	defer m.mu.Unlock()
	name, key, _ := strings.Cut(r.URL.Path[1:], "/")
	old, exists := m.objects[key]
	switch match := r.Header.Get("If-Match"); {
	case name != "bucket":
		refuse(w, http.StatusNotFound, "NoSuchBucket")
	case key == "":
		fmt.Fprint(w, "<ListBucketResult><Name>bucket</Name><IsTruncated>false</IsTruncated>")
		for key, data := range m.objects {
			if rest, ok := strings.CutPrefix(key, r.FormValue("prefix")); ok && !strings.Contains(rest, "/") {
				fmt.Fprintf(w, "<Contents><Key>%s</Key><Size>%d</Size></Contents>", key, len(data))
			}
		}
		fmt.Fprint(w, "</ListBucketResult>")
	case r.Method == http.MethodDelete:
		delete(m.objects, key)
		w.WriteHeader(http.StatusNoContent)
	case r.Method == http.MethodGet && !exists && m.hides:
		refuse(w, http.StatusForbidden, "AccessDenied")
	case !exists && (r.Method == http.MethodGet || match != ""):
		refuse(w, http.StatusNotFound, "NoSuchKey")
	case r.Method == http.MethodGet:
		w.Header().Set("ETag", etag(old))
		_, _ = w.Write(old)
	case !m.lax && exists && (r.Header.Get("If-None-Match") == "*" || (match != "" && match != etag(old))):
		refuse(w, http.StatusPreconditionFailed, "PreconditionFailed")
	default:
		m.objects[key], m.lastPut = body, r.Header
		w.Header().Set("ETag", etag(body))
	}
}

const secretKey = "CANARYsecret"

// serve keeps the SDK away from this machine's own credentials, and from its metadata service.
func serve(t *testing.T, h http.Handler) S3Options {
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": secretKey, "AWS_EC2_METADATA_DISABLED": "true", "AWS_PROFILE": "",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI": "", "AWS_CONTAINER_CREDENTIALS_FULL_URI": "", "AWS_WEB_IDENTITY_TOKEN_FILE": "",
	} {
		t.Setenv(name, value)
	}
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return S3Options{Endpoint: server.URL, PathStyle: true}
}

func body(text string) *io.SectionReader {
	return io.NewSectionReader(strings.NewReader(text), 0, int64(len(text)))
}

// eachKind gives a test the means to open one target many times, as several machines do.
func eachKind(t *testing.T, test func(t *testing.T, open func() Store)) {
	t.Run("directory", func(t *testing.T) {
		at := Location{Path: t.TempDir()}
		test(t, func() Store { return Open(at, S3Options{}) })
	})
	t.Run("S3", func(t *testing.T) {
		o := serve(t, &mockS3{hides: true, objects: map[string][]byte{"prod2/a.snap": nil, "prod/deeper/a.snap": nil}})
		test(t, func() Store { return Open(Location{"bucket", "prod"}, o) })
	})
}

func TestAStoreKeepsWhatItIsGiven(t *testing.T) {
	eachKind(t, func(t *testing.T, open func() Store) {
		s, ctx := open(), t.Context()
		// The later serial has the earlier time.
		names := []string{"muster-0000000010-20200101T000000Z-7-0000000a.snap.age", "muster-0000000009-20300101T000000Z-8-0000000b.snap", "z.snap"}
		for _, name := range append(names, "notes.txt", "gone.snap") {
			if err := s.Put(ctx, name, body(name)); err != nil {
				t.Fatal(err)
			}
		}
		_, claimErr := s.SwapClaim(ctx, "", []byte("claim"))
		var got bytes.Buffer
		if err := errors.Join(claimErr, s.Delete(ctx, "gone.snap"), s.Delete(ctx, "gone.snap"), s.Get(ctx, "z.snap", &got)); err != nil || got.String() != "z.snap" {
			t.Errorf("read %q, %v", &got, err)
		}
		if err := s.Get(ctx, "gone.snap", &got); !errors.Is(err, ErrNotFound) {
			t.Errorf("a missing archive gave %v", err)
		}
		archives, err := Archives(ctx, s)
		if err != nil || len(archives) != len(names) {
			t.Fatalf("listed %+v, %v", archives, err)
		}
		for i, a := range archives {
			if a.Name != names[i] || a.Size != int64(len(a.Name)) {
				t.Errorf("archive %d is %+v", i, a)
			}
		}
	})
}

func TestRivalsNeverBothSwapOneVersionOfTheClaim(t *testing.T) {
	eachKind(t, func(t *testing.T, open func() Store) {
		const rivals, rounds = 6, 40
		var won sync.Map
		var swaps atomic.Int64
		var wg sync.WaitGroup
		for rival := range rivals {
			wg.Go(func() {
				s := open()
				for round := range rounds {
					_, version, err := s.ReadClaim(t.Context())
					if err == nil {
						_, err = s.SwapClaim(t.Context(), version, fmt.Append(nil, rival, round))
					}
					if errors.Is(err, ErrConflict) {
						continue
					}
					if _, twice := won.LoadOrStore(version, true); twice || err != nil {
						t.Errorf("version %q was swapped twice: %t, %v", version, twice, err)
					}
					swaps.Add(1)
				}
			})
		}
		if wg.Wait(); swaps.Load() == 0 {
			t.Error("nobody ever won")
		}
		if _, err := open().SwapClaim(t.Context(), "", []byte("late")); !errors.Is(err, ErrConflict) {
			t.Errorf("a claim on a target that has one gave %v", err)
		}
	})
}

func TestAWriterThatWasHeldUpCannotReuseANumber(t *testing.T) {
	d := newDirectory(t.TempDir())
	var version Version
	for i := range 10 {
		version, _ = d.SwapClaim(t.Context(), version, []byte(strconv.Itoa(i)))
	}
	kept, _ := os.ReadDir(filepath.Join(d.path, claimFolder))
	err := d.addClaim(t.Context(), claimFile{2, []byte("late")})
	if data, _, _ := d.ReadClaim(t.Context()); !errors.Is(err, ErrConflict) || string(data) != "9" || len(kept) != claimsKept {
		t.Errorf("got %v; the claim is %q, in one of %d files", err, data, len(kept))
	}
}

func TestATargetThatCannotBeReadNeverLooksEmpty(t *testing.T) {
	answering := func(h http.HandlerFunc) Store { return Open(Location{"bucket", ""}, serve(t, h)) }
	for want, s := range map[string]Store{
		"no such directory":     Open(Location{Path: filepath.Join(t.TempDir(), "unmounted")}, S3Options{}),
		"make the bucket":       Open(Location{"other", "prod"}, serve(t, &mockS3{})),
		"allow that in the IAM": answering(func(w http.ResponseWriter, _ *http.Request) { refuse(w, http.StatusForbidden, "AccessDenied") }),
		"the credentials are":   answering(func(w http.ResponseWriter, _ *http.Request) { refuse(w, http.StatusForbidden, "SignatureDoesNotMatch") }),
		"NotFound":              answering(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNotFound) }),
		"check the endpoint":    answering(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html></html>") }),
		"the bucket's own region": answering(func(w http.ResponseWriter, _ *http.Request) {
			refuse(w, http.StatusBadRequest, "AuthorizationHeaderMalformed")
		}),
	} {
		_, listErr := s.List(t.Context())
		_, _, claimErr := s.ReadClaim(t.Context())
		for _, err := range []error{listErr, claimErr} {
			if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, secretKey) || strings.Contains(text, "R123") {
				t.Errorf("got %v; want %q", err, want)
			}
		}
	}
	s := Open(Location{"bucket", ""}, serve(t, &mockS3{}))
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	if _, err := s.List(t.Context()); !strings.Contains(fmt.Sprint(err), "no AWS credentials") {
		t.Errorf("with no credentials: %v", err)
	}
}

func TestAStoreThatIgnoresConditionsIsRefused(t *testing.T) {
	s := Open(Location{"bucket", "prod"}, serve(t, &mockS3{lax: true, objects: map[string][]byte{}}))
	for range 2 {
		_, version, _ := s.ReadClaim(t.Context())
		if _, err := s.SwapClaim(t.Context(), version, []byte("claim")); !errors.Is(err, errNoConditions) {
			t.Errorf("got %v", err)
		}
	}
}

func TestServerSideEncryptionIsAskedForOnEveryWrite(t *testing.T) {
	m := &mockS3{objects: map[string][]byte{}}
	o := serve(t, m)
	o.ServerSideEncryption, o.KMSKeyID = "aws:kms", "alias/backups"
	s := Open(Location{"bucket", ""}, o)
	for _, write := range []func(context.Context) error{
		func(ctx context.Context) error { return s.Put(ctx, "a.snap", body("a")) },
		func(ctx context.Context) error { _, err := s.SwapClaim(ctx, "", []byte("claim")); return err },
	} {
		err := write(t.Context())
		m.mu.Lock()
		if h := m.lastPut; err != nil || h.Get("X-Amz-Server-Side-Encryption") != "aws:kms" || h.Get("X-Amz-Server-Side-Encryption-Aws-Kms-Key-Id") != o.KMSKeyID {
			t.Errorf("sent %v, and got %v", h, err)
		}
		m.mu.Unlock()
	}
}
