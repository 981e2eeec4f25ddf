//go:build unix

package sim

import (
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"example.com/muster/internal/disk"
	"example.com/muster/internal/notify"
)

const sector = 512

// inode is a file or a folder, as programs see it and as the platter has it.
type inode struct {
	id            int
	data, durable []byte
	// pending are the writes since the last sync. One with no data is a truncation.
	pending             []write
	names, durableNames map[string]*inode
}

type write struct {
	at   int
	data []byte
}

func resize(b []byte, size int) []byte {
	return append(b[:min(size, len(b))], make([]byte, max(size-len(b), 0))...)
}

func (w write) apply(b []byte) []byte {
	if w.data == nil {
		return resize(b, w.at)
	}
	b = resize(b, max(len(b), w.at+len(w.data)))
	copy(b[w.at:], w.data)
	return b
}

type diskFault int

const (
	diskFull diskFault = iota
	diskStalled
	// failingSyncs drops what was written and says so once, as Linux does. failingAll fails reads too.
	failingSyncs
	failingAll
	// noNewFolders is a disk with room for entries, and none for a snapshot.
	noNewFolders
	// lyingSyncs is outside the fault model.
	lyingSyncs
	diskFaults
)

// volume outlives the processes that use it.
type volume struct {
	dice    *dice
	changed notify.Signal

	mu     sync.Mutex
	root   *inode
	lastID int
	faults [diskFaults]int
}

func newVolume(d *dice) *volume {
	v := &volume{dice: d}
	v.wipe()
	return v
}

func (v *volume) wipe() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.root = v.newInode(true)
	data := v.newInode(true)
	v.root.names["data"], v.root.durableNames["data"] = data, data
}

func (v *volume) newInode(dir bool) *inode {
	v.lastID++
	n := &inode{id: v.lastID}
	if dir {
		n.names, n.durableNames = map[string]*inode{}, map[string]*inode{}
	}
	return n
}

// suffer starts a fault, and returns what ends it.
func (v *volume) suffer(f diskFault) (end func()) {
	change := func(by int) {
		v.mu.Lock()
		defer v.mu.Unlock()
		v.faults[f] += by
		v.changed.Fire()
	}
	change(1)
	return func() { change(-1) }
}

// losePower keeps any of the sectors that were not synced, and each folder's names as they are or as last synced.
func (v *volume) losePower() {
	v.mu.Lock()
	defer v.mu.Unlock()
	var visit func(*inode)
	visit = func(n *inode) {
		for _, w := range n.pending {
			if w.data == nil && v.dice.oneIn(2) {
				n.durable = w.apply(n.durable)
			}
			for at, end := w.at, w.at+len(w.data); at < end; at += sector - at%sector {
				if v.dice.oneIn(2) {
					n.durable = write{at, w.data[at-w.at : min(at+sector-at%sector, end)-w.at]}.apply(n.durable)
				}
			}
		}
		n.data, n.pending = slices.Clone(n.durable), nil
		if v.dice.oneIn(4) {
			n.durableNames = n.names
		}
		n.names = maps.Clone(n.durableNames)
		for _, name := range slices.Sorted(maps.Keys(n.names)) {
			visit(n.names[name])
		}
	}
	visit(v.root)
}

// image copies the volume as it is at this instant.
func (v *volume) image() *inode {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.clone(v.root, true)
}

// rollBack puts an image back: the whole volume, which no program can notice, or else file by file.
func (v *volume) rollBack(image *inode, whole bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.root = v.clone(image, whole)
}

func (v *volume) clone(n *inode, sameID bool) *inode {
	c := v.newInode(n.names != nil)
	if c.data, c.durable = slices.Clone(n.data), slices.Clone(n.data); sameID {
		c.id = n.id
	}
	for name, child := range n.names {
		c.names[name] = v.clone(child, sameID)
		c.durableNames[name] = c.names[name]
	}
	return c
}

// harm changes the files under a folder whose names have the suffix. With one set, it picks one that is not empty.
func (v *volume) harm(dir, suffix string, one bool, change func([]byte) []byte) {
	v.mu.Lock()
	defer v.mu.Unlock()
	files := v.files(dir, suffix)
	if one && len(files) > 0 {
		files = []*inode{files[v.dice.n(len(files))]}
	}
	for _, f := range files {
		f.data = change(f.data)
		f.durable, f.pending = slices.Clone(f.data), nil
	}
}

// emptyLast takes every byte from the last of a folder's files.
func (v *volume) emptyLast(dir, suffix string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if files := v.files(dir, suffix); len(files) > 0 {
		f := files[len(files)-1]
		f.data, f.durable, f.pending = nil, nil, nil
	}
}

// has reports whether a folder holds a name that ends so.
func (v *volume) has(dir, suffix string) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	n := v.find(dir)
	return n != nil && slices.ContainsFunc(slices.Collect(maps.Keys(n.names)), func(name string) bool { return strings.HasSuffix(name, suffix) })
}

func (v *volume) files(dir, suffix string) (files []*inode) {
	n := v.find(dir)
	if n == nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(n.names)) {
		if child := n.names[name]; child.names != nil {
			files = append(files, v.files(dir+"/"+name, suffix)...)
		} else if strings.HasSuffix(name, suffix) && len(child.data) > 0 {
			files = append(files, child)
		}
	}
	return files
}

func (v *volume) size(dir string) (bytes int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, f := range v.files(dir, "") {
		bytes += len(f.data)
	}
	return bytes
}

func (v *volume) find(name string) *inode {
	n := v.root
	for part := range strings.SplitSeq(name, "/") {
		if part != "" && n != nil {
			n = n.names[part]
		}
	}
	return n
}

// mount is a volume as one process sees it.
type mount struct {
	*volume
	process *process
}

// do runs one operation, unless the process is dead. While it is paused, or a sync is stalled, that waits.
func (m mount) do(op, name string, run func() error) error {
	syncs := op == "sync"
	if syncs {
		time.Sleep(m.dice.between(0, 2*time.Millisecond))
	}
	for {
		changed := m.changed.C()
		m.process.awake()
		m.mu.Lock()
		if m.process.dead() || !syncs || m.faults[diskStalled] == 0 {
			break
		}
		m.mu.Unlock()
		notify.Sleep(m.process.life, time.Hour, changed)
	}
	defer m.mu.Unlock()
	var err error = syscall.EIO
	if !m.process.dead() && (syncs || m.faults[failingAll] == 0) {
		err = run()
	}
	if err == nil || err == io.EOF { //nolint:errorlint // Readers compare it so too.
		return err
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}

// at runs an operation on a name, with its folder and, if there is one, its inode.
func (m mount) at(op, name string, run func(dir, n *inode) error) error {
	return m.do(op, name, func() error {
		dir := m.find(path.Dir(name))
		if dir == nil || dir.names == nil {
			return syscall.ENOENT
		}
		return run(dir, m.find(name))
	})
}

// on is at, for a name that must exist.
func (m mount) on(op, name string, run func(dir, n *inode) error) error {
	return m.at(op, name, func(dir, n *inode) error {
		if n == nil {
			return syscall.ENOENT
		}
		return run(dir, n)
	})
}

func (m mount) Open(name string, flag int) (f disk.File, err error) {
	err = m.at("open", name, func(dir, n *inode) error {
		switch {
		case n == nil && flag&os.O_CREATE == 0:
			return syscall.ENOENT
		case n == nil:
			n = m.newInode(false)
			dir.names[path.Base(name)] = n
		case flag&os.O_EXCL != 0:
			return syscall.EEXIST
		}
		f = &file{mount: m, inode: n, name: name}
		return nil
	})
	return f, err
}

func (m mount) Mkdir(name string) error {
	return m.at("mkdir", name, func(dir, n *inode) error {
		if n != nil {
			return syscall.EEXIST
		} else if m.faults[diskFull]+m.faults[noNewFolders] > 0 {
			return syscall.ENOSPC
		}
		dir.names[path.Base(name)] = m.newInode(true)
		return nil
	})
}

func entryOf(name string, n *inode) disk.Entry {
	if n.names != nil {
		return disk.Entry{Name: name, Type: fs.ModeDir}
	}
	return disk.Entry{Name: name}
}

func (m mount) Stat(name string) (e disk.Entry, err error) {
	err = m.on("stat", name, func(_, n *inode) error {
		e = entryOf(path.Base(name), n)
		return nil
	})
	return e, err
}

func (m mount) ReadDir(name string) (entries []disk.Entry, err error) {
	err = m.on("readdir", name, func(_, n *inode) error {
		for _, child := range slices.Sorted(maps.Keys(n.names)) {
			entries = append(entries, entryOf(child, n.names[child]))
		}
		return nil
	})
	return entries, err
}

func (m mount) Rename(from, to string) error {
	return m.on("rename", from, func(dir, n *inode) error {
		if old := m.find(to); path.Dir(from) != path.Dir(to) || (old != nil && old.names != nil) {
			return syscall.EEXIST
		}
		delete(dir.names, path.Base(from))
		dir.names[path.Base(to)] = n
		return nil
	})
}

func (m mount) Remove(name string) error {
	return m.on("remove", name, func(dir, n *inode) error {
		if len(n.names) > 0 {
			return syscall.ENOTEMPTY
		}
		delete(dir.names, path.Base(name))
		return nil
	})
}

func (m mount) failing() bool { return m.faults[failingSyncs]+m.faults[failingAll] > 0 }

func (m mount) SyncDir(name string) error {
	return m.on("sync", name, func(_, n *inode) error {
		if m.failing() {
			return syscall.EIO
		}
		n.durableNames = maps.Clone(n.names)
		return nil
	})
}

func (m mount) Space(name string) (s disk.Space, err error) {
	err = m.do("statfs", name, func() error {
		if s.Total = 1 << 30; m.faults[diskFull] == 0 {
			s.Free = s.Total
		}
		return nil
	})
	return s, err
}

type file struct {
	mount
	inode  *inode
	name   string
	closed bool
}

func (f *file) use(op string, run func(n *inode) error) error {
	return f.do(op, f.name, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		return run(f.inode)
	})
}

func (f *file) ReadAt(p []byte, at int64) (count int, err error) {
	err = f.use("read", func(n *inode) error {
		if count = copy(p, n.data[min(int(at), len(n.data)):]); count < len(p) {
			return io.EOF
		}
		return nil
	})
	return count, err
}

func (f *file) WriteAt(p []byte, at int64) (count int, err error) {
	err = f.use("write", func(n *inode) (err error) {
		// The rest of the last sector is already the file's.
		if room := (len(n.data)+sector-1)/sector*sector - int(at); f.faults[diskFull] > 0 && len(p) > room {
			p, err = p[:max(room, 0)], syscall.ENOSPC
		}
		if count = len(p); count > 0 {
			w := write{int(at), slices.Clone(p)}
			n.data, n.pending = w.apply(n.data), append(n.pending, w)
		}
		return err
	})
	return count, err
}

func (f *file) Truncate(size int64) error {
	return f.use("truncate", func(n *inode) error {
		w := write{at: int(size)}
		n.data, n.pending = w.apply(n.data), append(n.pending, w)
		return nil
	})
}

func (f *file) Sync() error {
	return f.use("sync", func(n *inode) error {
		if f.faults[lyingSyncs] > 0 {
			return nil
		}
		pending := n.pending
		if n.pending = nil; f.failing() {
			return syscall.EIO
		}
		for _, w := range pending {
			n.durable = w.apply(n.durable)
		}
		// The size is the journal's business, and is not lost with the data.
		n.durable = resize(n.durable, len(n.data))
		return nil
	})
}

func (f *file) Size() (size int64, err error) {
	err = f.use("stat", func(n *inode) error {
		size = int64(len(n.data))
		return nil
	})
	return size, err
}

func (f *file) Identity() string { return strconv.Itoa(f.inode.id) }

func (f *file) Close() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.closed = true
	return nil
}
