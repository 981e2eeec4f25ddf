package snapshotapi_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"example.com/muster/agent/httpapi"
	"example.com/muster/agent/internal/snapshotapi"
	"example.com/muster/internal/acl"
	"example.com/muster/internal/calls"
	"example.com/muster/internal/model"
	"example.com/muster/internal/rpc"
	"example.com/muster/internal/snapshot"
	"example.com/muster/server/endpoint"
	"example.com/muster/server/servertest"
	"example.com/muster/server/state"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// tokensAreRules treats a token as its own policy, and no token as a management token.
func tokensAreRules[View any](_ View, token string) (acl.Authorizer, error) {
	if token == "" {
		return acl.Fixed(true), nil
	}
	policy, err := acl.Parse(token)
	return acl.New(acl.Identity{}, false, policy), err
}

func newServer(t *testing.T) *servertest.Server {
	s, dir := servertest.New(tokensAreRules), t.TempDir()
	stop := endpoint.RegisterSnapshots(s.Dispatcher, endpoint.SnapshotOptions{
		Term: func() uint64 { return 2 }, TempDir: dir,
		Restore: func(_ *raft.SnapshotMeta, r io.Reader) error {
			if err := s.Store.Restore(io.NopCloser(r)); err != nil {
				t.Errorf("raft would have panicked: %v", err)
			}
			return nil
		},
	})
	t.Cleanup(func() {
		stop()
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
	return s
}

func serve(t *testing.T, caller rpc.Caller) *api.Snapshot {
	web := httptest.NewServer(httpapi.New(httpapi.Options{RPC: caller}, snapshotapi.Routes(snapshotapi.Options{Logger: hclog.NewNullLogger()})))
	t.Cleanup(web.Close)
	client, err := api.NewClient(&api.Config{Address: web.URL})
	must(t, err)
	return client.Snapshot()
}

func put(t *testing.T, s *servertest.Server, key string, size int) []byte {
	value := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(value)
	_, err := state.KVApply.Run(t.Context(), s, model.KVOp{Verb: model.KVSet, Key: key, Value: value})
	must(t, err)
	return value
}

func save(client *api.Snapshot, q *api.QueryOptions) ([]byte, error) {
	body, _, err := client.Save(q)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	return io.ReadAll(body)
}

func TestRestoreIntoAnotherCluster(t *testing.T) {
	from, to := newServer(t), newServer(t)
	value := put(t, from, "kept", 5*calls.SnapshotChunkSize/2)
	put(t, to, "replaced", 1)
	archive, err := save(serve(t, from), nil)
	must(t, err)
	must(t, serve(t, to).Restore(nil, bytes.NewReader(archive)))
	entries, _ := state.KVList(to.Store.View(), "", func(string) bool { return true })
	if len(entries) != 1 || !bytes.Equal(entries[0].Value, value) {
		t.Errorf("the restored state has %d keys, or the wrong value", len(entries))
	}
}

func TestBadArchivesChangeNothing(t *testing.T) {
	s := newServer(t)
	client := serve(t, s)
	put(t, s, "a", 100)
	good, err := save(client, nil)
	must(t, err)
	var dump bytes.Buffer
	must(t, s.Store.View().Dump(&dump))
	pack := func(state []byte) []byte {
		var b bytes.Buffer
		must(t, snapshot.Write(&b, snapshot.Meta{Version: 1, Size: int64(len(state))}, bytes.NewReader(state)))
		return b.Bytes()
	}
	before := s.Store.View().Seq()
	// There are more of these than a server has transfers, so each must also be closed.
	for _, c := range []struct {
		archive []byte
		want    string
	}{
		{nil, "not a snapshot"},
		{[]byte(`[{"key":"a"}]`), "not a snapshot"},
		{good[:len(good)/2], "cut off"},
		{good[:len(good)-1], "cut off"},
		{append(bytes.Clone(good), "and then some more"...), "damaged"},
		{pack(dump.Bytes()[:dump.Len()-9]), "damaged"},
		{pack([]byte("\x81\xa9LastIndex\x35\x02\x81")), "cannot read Consul's snapshot"},
	} {
		err := client.Restore(nil, bytes.NewReader(c.archive))
		if err == nil || !strings.Contains(err.Error(), "400") || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want 400 and %q", err, c.want)
		}
	}
	if s.Store.View().Seq() != before {
		t.Error("the state changed")
	}
}

func TestSnapshotsNeedManagement(t *testing.T) {
	client, token := serve(t, newServer(t)), `acl = "read" operator = "write" key_prefix "" { policy = "write" }`
	_, saveErr := save(client, &api.QueryOptions{Token: token})
	for _, err := range []error{saveErr, client.Restore(&api.WriteOptions{Token: token}, strings.NewReader(""))} {
		if err == nil || !strings.Contains(err.Error(), "403") {
			t.Errorf("got %v, want 403", err)
		}
	}
}

func TestLostTransferBreaksTheDownload(t *testing.T) {
	s := newServer(t)
	put(t, s, "a", 2*calls.SnapshotChunkSize)
	fetches := 0
	_, err := save(serve(t, rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		if req.Method == calls.SnapshotFetch.Name() {
			if fetches++; fetches > 1 {
				return nil, rpc.ErrNoLeader
			}
		}
		return s.Call(ctx, req)
	})), nil)
	if !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("half a snapshot gave %v, want a broken reply", err)
	}
}

func TestStaleSaveNeedsNoLeader(t *testing.T) {
	s := newServer(t)
	client := serve(t, rpc.CallerFunc(func(ctx context.Context, req *rpc.Request) (*rpc.Response, error) {
		if req.Consistency != rpc.Stale {
			return nil, rpc.ErrNoLeader
		}
		return s.Call(ctx, req)
	}))
	if _, err := save(client, nil); err == nil {
		t.Error("a plain save worked without a leader")
	}
	_, err := save(client, &api.QueryOptions{AllowStale: true})
	must(t, err)
}

func TestTransfersAreBoundedAndTimeOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t)
		begin := func() (string, error) { return calls.SnapshotBegin.Call(t.Context(), s, rpc.Options{}, rpc.None{}) }
		send := func(id string) error {
			_, err := calls.SnapshotSend.Call(t.Context(), s, rpc.Options{}, calls.SnapshotChunk{Transfer: id})
			return err
		}
		var ids [4]string
		for i := range ids {
			ids[i], _ = begin()
		}
		if _, err := begin(); !rpc.Is(err, rpc.RateLimited) {
			t.Errorf("a fifth transfer gave %v", err)
		}
		for range 3 {
			time.Sleep(time.Minute)
			must(t, send(ids[0]))
		}
		if send(ids[1]) == nil {
			t.Error("an idle transfer is still open")
		}
		_, err := begin()
		must(t, err)
	})
}

func TestARestoreCannotChangeWhoOwnsKeysInAMigration(t *testing.T) {
	s := newServer(t)
	client := serve(t, s)
	put(t, s, "own/a", 1)
	var archives [][]byte
	for _, q := range []model.MigrationStep{
		{Begin: &model.Migration{Servers: []string{"a"}, Cuts: []model.MigrationCut{{Prefix: "own/"}}}},
		{CutOver: &model.MigrationCutOver{Cut: model.MigrationCut{Prefix: "b/"}, Digest: model.DigestKeys(func(func(*model.KVEntry) bool) {})}},
		{NewAttempt: true},
	} {
		archive, err := save(client, nil)
		must(t, err)
		archives, q.ID = append(archives, archive), "m"
		_, err = state.MigrationStep.Run(t.Context(), s, q)
		must(t, err)
	}
	before := s.Store.View().Checksum()
	for i, archive := range archives[:2] {
		if err := client.Restore(nil, bytes.NewReader(archive)); err == nil || !strings.Contains(err.Error(), "migration") || s.Store.View().Checksum() != before {
			t.Fatalf("archive %d gave %v", i, err)
		}
	}
	must(t, client.Restore(nil, bytes.NewReader(archives[2])))
}
