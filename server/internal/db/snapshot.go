package db

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
)

// A dump is the magic text, then uvarints for the format, the raft index and the number of tables.
// Each table is its name, its row count and its rows; names and rows are preceded by their length.
const (
	magic = "MUSTER\x00"
	// Format is the version of the dump layout and of the rows in it.
	Format = 1

	maxRecord = 256 << 20
)

// ErrLaterRelease is wrapped by the error for data that this release is too old to read.
var ErrLaterRelease = errors.New("was written by a later release")

// TableInfo summarises one table of a dump.
type TableInfo struct {
	Name  string
	Rows  uint64
	Bytes uint64
}

// Dump writes every row of the view.
func (v *View) Dump(w io.Writer) error {
	out := bufio.NewWriterSize(w, 64<<10)
	// A bufio.Writer keeps its first error, so checking the rows and the final flush is enough.
	number := func(n uint64) { _, _ = out.Write(binary.AppendUvarint(out.AvailableBuffer(), n)) }
	record := func(b []byte) error {
		number(uint64(len(b)))
		_, err := out.Write(b)
		return err
	}
	_, _ = out.WriteString(magic)
	number(Format)
	number(v.version.index)
	number(uint64(len(v.db.tables)))
	for _, t := range v.db.tables {
		id := t.trees()[0]
		rows := v.version.trees[v.db.slot(id)]
		err := record([]byte(id.name))
		number(uint64(rows.Len()))
		rows.Ascend(func(it item) bool {
			var data []byte
			if data, err = t.encode(it.row); err == nil {
				err = record(data)
			}
			return err == nil
		})
		if err != nil {
			return fmt.Errorf("writing table %s: %w", id.name, err)
		}
	}
	return out.Flush()
}

// Stage loads a dump that passes check, in place of all tables. Readers see the old ones until Reveal.
// A bad dump changes nothing. Like a Tx, it must not run beside another writer.
func (d *DB) Stage(r io.Reader, check func(Reader) error) (index, checksum uint64, err error) {
	fresh := New(d.tables...)
	tx := fresh.Begin()
	index, _, err = readDump(r, func(table string) (func([]byte) error, error) {
		i := slices.IndexFunc(d.tables, func(t AnyTable) bool { return t.trees()[0].name == table })
		if i < 0 {
			return nil, fmt.Errorf("the snapshot %w: it has a table %q that this one does not know; use that release, or a later one", ErrLaterRelease, table)
		}
		return func(row []byte) error {
			tx.changes, tx.undo = tx.changes[:0], tx.undo[:0]
			return d.tables[i].load(tx, row)
		}, nil
	})
	if err == nil {
		err = check(tx)
	}
	if err != nil {
		return 0, 0, err
	}
	d.draft, d.checksum, d.staged = fresh.draft, fresh.checksum, &version{index: index}
	return index, d.checksum, nil
}

// Clear empties every table.
func (d *DB) Clear() {
	d.draft, d.checksum, d.staged = d.emptyTrees(), 0, &version{}
	d.Reveal()
}

// Reveal publishes what was staged, if anything, and fires every watch.
func (d *DB) Reveal() {
	if d.staged == nil {
		return
	}
	index := d.staged.index
	d.staged = nil
	trees := make([]*tree, len(d.draft))
	for i, t := range d.draft {
		trees[i] = t.Clone()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fireAll()
	d.publish(trees, index, &changeLink{everything: true})
}

// Inspect reads a dump through without keeping its rows.
func Inspect(r io.Reader) (index uint64, tables []TableInfo, err error) {
	return readDump(r, func(string) (func([]byte) error, error) {
		return func([]byte) error { return nil }, nil
	})
}

func readDump(r io.Reader, open func(table string) (func(row []byte) error, error)) (uint64, []TableInfo, error) {
	in := dumpReader{r: bufio.NewReaderSize(r, 64<<10)}
	if head, _ := in.r.Peek(len(magic)); string(head) != magic {
		return 0, nil, errors.New("not a Muster snapshot, nor one of Consul's; make one with snapshot save")
	}
	_, _ = in.r.Discard(len(magic))
	if format := in.number(); in.err == nil && format != Format {
		return 0, nil, fmt.Errorf("the snapshot has format %d and this release reads format %d; use a later release", format, Format)
	}
	index := in.number()
	var infos []TableInfo
	for n := in.number(); n > 0 && in.err == nil; n-- {
		info := TableInfo{Name: string(in.record())}
		if info.Rows = in.number(); in.err != nil || info.Rows == 0 {
			continue
		}
		load, err := open(info.Name)
		if err != nil {
			return 0, nil, err
		}
		for i := uint64(0); i < info.Rows && in.err == nil; i++ {
			if row := in.record(); in.err == nil {
				info.Bytes += uint64(len(row))
				in.err = load(row)
			}
		}
		infos = append(infos, info)
	}
	if in.err != nil {
		return 0, nil, fmt.Errorf("the snapshot is damaged: %w", in.err)
	}
	return index, infos, nil
}

// dumpReader keeps its first error, after which it reads nothing.
type dumpReader struct {
	r   *bufio.Reader
	buf []byte
	err error
}

func (in *dumpReader) number() (n uint64) {
	if in.err == nil {
		n, in.err = binary.ReadUvarint(in.r)
	}
	return n
}

func (in *dumpReader) record() []byte {
	n := in.number()
	if in.err == nil && n > maxRecord {
		in.err = fmt.Errorf("a record claims %d bytes", n)
	}
	if in.err != nil {
		return nil
	}
	// Memory is taken as the bytes arrive, not on the word of the length.
	for in.buf = in.buf[:0]; in.err == nil && len(in.buf) < int(n); {
		have := len(in.buf)
		more := min(int(n)-have, max(have, 1<<20))
		in.buf = slices.Grow(in.buf, more)[:have+more]
		_, in.err = io.ReadFull(in.r, in.buf[have:])
	}
	return in.buf
}
