package disk

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/windows"
)

// Rename flushes a file under its new name, which also commits the rename to the NTFS journal.
// os.Rename, unlike MoveFileEx, takes long paths.
func (o OS) Rename(from, to string) error {
	if err := whenFree(func() error { return os.Rename(from, to) }); err != nil {
		return err
	}
	if e, err := o.Stat(to); err != nil || e.Type.IsDir() {
		return err
	}
	f, err := o.Open(to, os.O_WRONLY)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// SyncDir does nothing: Windows cannot flush a directory opened for reading.
func (OS) SyncDir(string) error { return nil }

// Space heeds this user's quota.
func (OS) Space(path string) (Space, error) {
	var free, total uint64
	name, err := windows.UTF16PtrFromString(path)
	if err == nil {
		err = windows.GetDiskFreeSpaceEx(name, &free, &total, nil)
	}
	return Space{Free: int64(free), Total: int64(total)}, err
}

func (f osFile) Identity() string {
	var info windows.ByHandleFileInformation
	if windows.GetFileInformationByHandle(windows.Handle(f.Fd()), &info) != nil {
		return ""
	}
	return fmt.Sprintf("%d.%d", info.FileIndexHigh, info.FileIndexLow)
}

// IsFull reports whether a write failed for want of room.
func IsFull(err error) bool {
	return errors.Is(err, windows.ERROR_DISK_FULL) || errors.Is(err, windows.ERROR_HANDLE_DISK_FULL)
}

// IsBroken reports whether the device itself failed.
func IsBroken(err error) bool {
	return errors.Is(err, windows.ERROR_CRC) || errors.Is(err, windows.ERROR_IO_DEVICE) || errors.Is(err, windows.ERROR_WRITE_PROTECT)
}

// whenFree retries op for about a second while another handle is in its way:
// virus scanners and indexers open new files for a moment.
func whenFree(op func() error) error {
	for wait := time.Millisecond; ; wait *= 2 {
		err := op()
		busy := errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_ACCESS_DENIED)
		if !busy || wait > 600*time.Millisecond {
			return err
		}
		time.Sleep(wait)
	}
}
