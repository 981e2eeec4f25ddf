package raftstore

import (
	"bufio"
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"testing"

	"github.com/hashicorp/raft"
)

const victimDir = "RAFTSTORE_TEST_VICTIM"

// writeUntilKilled prints each index once it is acknowledged. Each truncation
// closes a segment and starts another, so kills fall inside that too.
func writeUntilKilled(t *testing.T, path string) {
	fmt.Println(0)
	s, _ := openAt(t, path)
	last, _ := s.Log.LastIndex()
	for {
		last++
		must(t, s.Stable.SetUint64([]byte(termKey), last))
		must(t, s.Log.StoreLogs([]*raft.Log{bulky(last), bulky(last + 1)}))
		fmt.Println(last)
		must(t, s.Log.DeleteRange(last+1, last+1))
	}
}

func bulky(index uint64) *raft.Log {
	return &raft.Log{Index: index, Term: 1, Data: bytes.Repeat([]byte{byte(index)}, int(index%5)*20_000)}
}

func TestKillAtAnyMomentLosesNothing(t *testing.T) {
	if path := os.Getenv(victimDir); path != "" {
		writeUntilKilled(t, path)
	}
	path := t.TempDir()
	rng := rand.New(rand.NewPCG(1, 1))
	for range 15 {
		victim := exec.Command(os.Args[0], "-test.run=^TestKillAtAnyMomentLosesNothing$")
		victim.Env = append(os.Environ(), victimDir+"="+path)
		out, err := victim.StdoutPipe()
		must(t, err)
		must(t, victim.Start())
		var acked uint64
		for lines, left := bufio.NewScanner(out), rng.IntN(6); lines.Scan(); left-- {
			if _, err := fmt.Sscan(lines.Text(), &acked); err != nil {
				t.Errorf("the writer said: %s", lines.Text())
			}
			if left == 0 {
				must(t, victim.Process.Kill())
			}
		}
		_ = victim.Wait()

		s, stop := openAt(t, path)
		if term, _ := s.Stable.GetUint64([]byte(termKey)); term < acked {
			t.Fatalf("term %d, after %d was acknowledged", term, acked)
		}
		for i := uint64(1); i <= acked; i++ {
			var got raft.Log
			if err := s.Log.GetLog(i, &got); err != nil || !bytes.Equal(got.Data, bulky(i).Data) {
				t.Fatalf("entry %d of %d is lost: %v", i, acked, err)
			}
		}
		stop()
	}
}
