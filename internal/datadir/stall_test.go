package datadir

import (
	"errors"
	"testing"
	"testing/synctest"

	"example.com/muster/internal/disk"
)

type stalledFS struct {
	disk.OS
	thaw chan struct{}
}

func (s stalledFS) SyncDir(string) error {
	<-s.thaw
	return nil
}

func TestAWriteToAStalledDiskEndsAndIsNotOvertaken(t *testing.T) {
	d, err := Open(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	defer d.Close()
	synctest.Test(t, func(t *testing.T) {
		thaw := make(chan struct{})
		d.fs = stalledFS{thaw: thaw}
		for _, text := range []string{"stalls", "is refused"} {
			if err := d.WriteFile("file", []byte(text)); !errors.Is(err, errStalled) {
				t.Errorf("the write that %s: %v", text, err)
			}
		}
		close(thaw)
		synctest.Wait()
		if got, _ := d.ReadFile("file"); string(got) != "stalls" || d.WriteFile("file", nil) != nil {
			t.Errorf("afterwards the file holds %q", got)
		}
	})
}
