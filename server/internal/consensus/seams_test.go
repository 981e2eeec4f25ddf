package consensus

import (
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"example.com/muster/internal/datadir"
	"example.com/muster/internal/disk"
	"example.com/muster/server/internal/raftstore"
)

func TestALogThatRefusesEntriesOnASoundDiskIsReportedOnce(t *testing.T) {
	store, err := raftstore.Open(datadir.Memory(), raftstore.Limits{}, hclog.NewNullLogger())
	if err != nil {
		t.Fatal(err)
	}
	var logged strings.Builder
	n := New(Options{Store: store, Disk: disk.NewWatch(nil), Logger: hclog.New(&hclog.LoggerOptions{Output: &logged})})
	defer n.link.Close()
	// Each 9 would leave a gap.
	for _, index := range []uint64{1, 9, 9, 2, 9} {
		_ = logSeam{store.Log, n}.StoreLog(&raft.Log{Index: index, Term: 1})
	}
	if strings.Count(logged.String(), "takes no entries") != 2 {
		t.Errorf("two spells of failure were logged as:\n%s", &logged)
	}
}
