//go:build outside && linux

package faults

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"example.com/muster/integration/harness"
)

// fillDisk leaves no free block, and returns the function that frees them.
func (m *member) fillDisk() (free func()) { return m.fillDiskBut(0) }

func (m *member) fillDiskBut(spare int64) (free func()) {
	f, err := os.CreateTemp(m.host.disk, "filler")
	if err != nil {
		m.T.Fatal(err)
	}
	defer f.Close()
	if spare > 0 {
		// In one step, so that the disk is never quite full.
		var disk syscall.Statfs_t
		if err = syscall.Statfs(m.host.disk, &disk); err == nil {
			err = syscall.Fallocate(int(f.Fd()), 0, 0, int64(disk.Bavail)*disk.Bsize-spare)
		}
	}
	for chunk := make([]byte, 1<<20); err == nil && spare == 0; {
		_, err = f.Write(chunk)
	}
	if err != nil && !errors.Is(err, syscall.ENOSPC) {
		m.T.Fatal(err)
	}
	return func() { _ = os.Remove(f.Name()) }
}

// stallDisk holds every sync until thaw, as a stalled volume does.
func (m *member) stallDisk() { m.tamperWithSyncs("delay_enter=600000000") }

// failDisk makes every sync fail until thaw.
func (m *member) failDisk() { m.tamperWithSyncs("error=EIO") }

func (m *member) tamperWithSyncs(how string) {
	m.T.Helper()
	m.thaw()
	m.tracer = exec.Command("strace", "-f", "-qq", "-o", os.DevNull, "-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:"+how, "-p", strconv.Itoa(m.PID()))
	m.tracer.Stderr, m.tracer.SysProcAttr = os.Stderr, harness.DieWithParent()
	if err := m.tracer.Start(); err != nil {
		m.tracer = nil
		m.T.Fatal(err)
	}
	m.T.Cleanup(m.thaw)
	m.waitThreads("strace to attach", fmt.Sprintf("TracerPid:\t%d\n", m.tracer.Process.Pid))
}

// waitThreads waits until the status of each of the agent's threads holds the text.
func (m *member) waitThreads(what, text string) {
	m.T.Helper()
	harness.Eventually(m.T, m.Name+": "+what, func() error {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", m.PID()))
		for _, thread := range threads {
			if status, _ := os.ReadFile(thread); !strings.Contains(string(status), text) {
				return fmt.Errorf("%s lacks %q", thread, text)
			}
		}
		return harness.Expect(len(threads) > 0, "it has exited")
	})
}

func (m *member) thaw() {
	if m.tracer != nil {
		_ = m.tracer.Process.Kill()
		_ = m.tracer.Wait()
		m.tracer = nil
	}
}

// Kill also ends the tracer, which would keep the agent from being reaped. No held sync completes.
func (m *member) Kill() {
	if m.Running() {
		_ = syscall.Kill(m.PID(), syscall.SIGKILL)
	}
	m.thaw()
	m.Node.Kill()
}

func (m *member) pause() (resume func()) {
	m.Signal(syscall.SIGSTOP)
	m.waitThreads("a pause", "State:\tT")
	return func() { m.Signal(syscall.SIGCONT) }
}

// image is the files of a folder at one instant, by relative path.
type image map[string][]byte

// takeImage reads a folder of the data directory, or with "." all of it, as a crash would leave it.
func (m *member) takeImage(folder string) image {
	m.T.Helper()
	if m.Running() {
		defer m.pause()()
	}
	return m.readFolder(folder)
}

func (m *member) readFolder(folder string) image {
	m.T.Helper()
	files, dir := image{}, os.DirFS(filepath.Join(m.DataDir, folder))
	err := fs.WalkDir(dir, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name], err = fs.ReadFile(dir, name)
		}
		return err
	})
	if err != nil {
		m.T.Fatal(err)
	}
	return files
}

// copyData returns the function that replaces a stopped member's data directory with new files
// of the present contents, as cp or a backup tool does.
func (m *member) copyData() (goBack func()) {
	old := m.takeImage(".")
	return func() {
		m.Wipe()
		m.eachFile(old, func(name, path string) error { return os.WriteFile(path, old[name], 0o600) })
	}
}

// snapshotVolume is copyData for a whole volume, where each file comes back as the very file that it was.
func (m *member) snapshotVolume() (goBack func()) {
	defer m.pause()()
	old := m.readFolder(".")
	held := func(name string) string { return filepath.Join(m.host.disk, "held-"+url.PathEscape(name)) }
	m.eachFile(old, func(name, path string) error { return os.Link(path, held(name)) })
	return func() {
		m.Wipe()
		m.eachFile(old, func(name, path string) error {
			return errors.Join(os.Rename(held(name), path), os.WriteFile(path, old[name], 0o600))
		})
	}
}

// eachFile calls f with each file's place in the data directory, whose folders it makes.
func (m *member) eachFile(files image, f func(name, path string) error) {
	for name := range files {
		path := filepath.Join(m.DataDir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), f(name, path)); err != nil {
			m.T.Fatal(err)
		}
	}
}

func (m *member) logFiles() []string {
	files, _ := filepath.Glob(filepath.Join(m.DataDir, "raft", "wal", "*.wal"))
	return files
}

// cutLog empties every file of a stopped member's raft log.
func (m *member) cutLog() {
	m.T.Helper()
	files := m.logFiles()
	if len(files) == 0 {
		m.T.Fatalf("%s has no raft log", m.Name)
	}
	for _, file := range files {
		if err := os.Truncate(file, 0); err != nil {
			m.T.Fatal(err)
		}
	}
}

// findInLog returns where the text first is in the raft log.
func (m *member) findInLog(text string) (file string, at int64, err error) {
	for _, file := range m.logFiles() {
		data, _ := os.ReadFile(file)
		if at := bytes.Index(data, []byte(text)); at >= 0 {
			return file, int64(at), nil
		}
	}
	return "", 0, fmt.Errorf("the raft log of %s does not hold %q", m.Name, text)
}

// markLog leaves the text in the member's raft log with a later entry behind it, for rot to aim at.
// Damage to the last entries would look like a torn write.
func (m *member) markLog(via *member, marker string) string {
	m.T.Helper()
	for _, value := range []string{marker, strings.ToUpper(marker)} {
		// A member that catches up by snapshot never sees the entry, so it is written until it shows.
		harness.Eventually(m.T, "an entry on "+m.Name, func() error {
			_, _, err := m.findInLog(value)
			if err != nil {
				via.Put("marker", value)
			}
			return err
		})
	}
	return marker
}

// rot changes one byte of the text in the raft log, and returns the file's name.
func (m *member) rot(text string) string {
	m.T.Helper()
	file, at, err := m.findInLog(text)
	if err != nil {
		m.T.Fatal(err)
	}
	f, err := os.OpenFile(file, os.O_WRONLY, 0)
	if err == nil {
		_, err = f.WriteAt([]byte{^text[0]}, at)
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		m.T.Fatal(err)
	}
	return filepath.Base(file)
}

// setAside lists the raft folders that mending has kept, oldest first.
func (m *member) setAside() []string {
	folders, _ := filepath.Glob(filepath.Join(m.DataDir, "raft.damaged-*"))
	return folders
}
