package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"
)

const (
	claimFolder   = "claim"
	partialSuffix = ".partial"
	// claimsKept lets a reader that listed the folder a moment ago still find its file.
	claimsKept = 4
	// abandonedAfter is far longer than any write of a partial file pauses, and than any two clocks differ.
	abandonedAfter = 48 * time.Hour
	// mostStuck bounds the operations that wait in a file system that has stopped answering.
	mostStuck = 8
)

// directory is a Store in a folder, which several machines may share. It never makes the folder: one that is
// missing may be a volume that is not mounted.
//
// Each write of the claim is a new file in claim/, numbered one above the last. A hard link gives it that name
// only if nobody else has, which needs no lock that a crash could leave behind.
type directory struct {
	path string
	busy chan struct{}
}

func newDirectory(path string) *directory { return &directory{path, make(chan struct{}, mostStuck)} }

// detach runs op, and stops waiting for it when ctx ends: a network file system may hang for ever.
func detach[T any](ctx context.Context, d *directory, op func() (T, error)) (zero T, _ error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	if ctx.Err() == nil {
		select {
		case d.busy <- struct{}{}:
			go func() {
				defer func() { <-d.busy }()
				value, err := op()
				done <- result{value, err}
			}()
		case <-ctx.Done():
		}
	}
	select {
	case r := <-done:
		return r.value, plainError(r.err)
	case <-ctx.Done():
		return zero, fmt.Errorf("the file system did not answer: %w", context.Cause(ctx))
	}
}

func (d *directory) do(ctx context.Context, op func() error) error {
	_, err := detach(ctx, d, func() (struct{}, error) { return struct{}{}, op() })
	return err
}

// plainError leaves out a temporary file's name, which would make each report look new.
func plainError(err error) error {
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("%s: %w", e.Op, e.Err)
	}
	if e, ok := errors.AsType[*os.LinkError](err); ok {
		return fmt.Errorf("%s: %w", e.Op, e.Err)
	}
	return err
}

func (d *directory) check() error {
	info, err := os.Stat(d.path)
	if errors.Is(err, fs.ErrNotExist) || (err == nil && !info.IsDir()) {
		return errors.New("there is no such directory; make it, or mount its volume")
	}
	return err
}

func (d *directory) List(ctx context.Context) ([]Object, error) {
	return detach(ctx, d, func() (objects []Object, _ error) {
		if err := d.check(); err != nil {
			return nil, err
		}
		entries, err := readFolder(d.path)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			switch info, err := os.Stat(filepath.Join(d.path, e.Name())); {
			case errors.Is(err, fs.ErrNotExist):
			case err != nil:
				return nil, err
			case info.Mode().IsRegular():
				objects = append(objects, Object{e.Name(), info.Size(), info.ModTime()})
			}
		}
		return objects, nil
	})
}

func readFolder(path string) ([]fs.DirEntry, error) {
	folder, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	for all := []fs.DirEntry{}; len(all) <= maxObjects; {
		entries, err := folder.ReadDir(1024)
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		all = append(all, entries...)
	}
	return nil, errTooMany
}

func (d *directory) Get(ctx context.Context, name string, w io.Writer) error {
	// The pipe keeps a read that returns late away from w.
	from, to := io.Pipe()
	defer from.Close()
	go func() {
		to.CloseWithError(d.do(ctx, func() error {
			file, err := os.Open(filepath.Join(d.path, name))
			if errors.Is(err, fs.ErrNotExist) {
				return cmp.Or(d.check(), ErrNotFound)
			} else if err != nil {
				return err
			}
			defer file.Close()
			_, err = io.Copy(to, file)
			return err
		}))
	}()
	_, err := io.Copy(w, from)
	return err
}

func (d *directory) Put(ctx context.Context, name string, body *io.SectionReader) error {
	return d.do(ctx, func() error {
		if err := d.check(); err != nil {
			return err
		}
		return publish(ctx, d.path, name, body, os.Rename)
	})
}

// publish writes a private file, and gives it its name once it is on disk.
func publish(ctx context.Context, folder, name string, body io.Reader, place func(from, to string) error) error {
	file, err := os.CreateTemp(folder, "muster-*"+partialSuffix)
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if _, err = io.Copy(file, body); err == nil {
		err = file.Sync()
	}
	if err := cmp.Or(err, file.Close(), context.Cause(ctx)); err != nil {
		return err
	}
	if err := place(file.Name(), filepath.Join(folder, name)); err != nil {
		return err
	}
	syncFolder(folder)
	leftovers, _ := readFolder(folder)
	for _, e := range leftovers {
		if strings.HasPrefix(e.Name(), "muster-") && strings.HasSuffix(e.Name(), partialSuffix) {
			if info, err := e.Info(); err == nil && time.Since(info.ModTime()) > abandonedAfter {
				_ = os.Remove(filepath.Join(folder, e.Name()))
			}
		}
	}
	return nil
}

func syncFolder(path string) {
	if folder, err := os.Open(path); err == nil {
		// Windows and some file systems cannot sync a directory.
		_ = folder.Sync()
		_ = folder.Close()
	}
}

func (d *directory) Delete(ctx context.Context, name string) error {
	return d.do(ctx, func() error {
		if err := os.Remove(filepath.Join(d.path, name)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	})
}

type claimFile struct {
	number uint64
	data   []byte
}

// version covers the content too, since the numbers start again if the folder is removed.
func (c claimFile) version() Version {
	if c.number == 0 {
		return ""
	}
	return Version(fmt.Sprintf("%d-%x", c.number, xxhash.Sum64(c.data)))
}

func claimName(number uint64) string { return fmt.Sprintf("%012d.json", number) }

// claimNumbers is in rising order.
func (d *directory) claimNumbers() (numbers []uint64, _ error) {
	entries, err := readFolder(filepath.Join(d.path, claimFolder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, d.check()
	}
	for _, e := range entries {
		if n, err := strconv.ParseUint(strings.TrimSuffix(e.Name(), ".json"), 10, 63); err == nil && n > 0 && claimName(n) == e.Name() {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers, err
}

func (d *directory) newestClaim() (claimFile, error) {
	for tries := 1; ; tries++ {
		numbers, err := d.claimNumbers()
		if err != nil || len(numbers) == 0 {
			return claimFile{}, err
		}
		c := claimFile{number: slices.Max(numbers)}
		file, err := os.Open(filepath.Join(d.path, claimFolder, claimName(c.number)))
		if errors.Is(err, fs.ErrNotExist) && tries < 3 {
			continue
		} else if err != nil {
			return c, err
		}
		c.data, err = io.ReadAll(io.LimitReader(file, maxClaim))
		return c, cmp.Or(err, file.Close())
	}
}

func (d *directory) ReadClaim(ctx context.Context) ([]byte, Version, error) {
	c, err := detach(ctx, d, d.newestClaim)
	return c.data, c.version(), err
}

func (d *directory) SwapClaim(ctx context.Context, old Version, claim []byte) (Version, error) {
	return detach(ctx, d, func() (Version, error) {
		last, err := d.newestClaim()
		if err != nil {
			return "", err
		} else if last.version() != old {
			return "", ErrConflict
		}
		next := claimFile{last.number + 1, claim}
		return next.version(), d.addClaim(ctx, next)
	})
}

func (d *directory) addClaim(ctx context.Context, next claimFile) error {
	folder := filepath.Join(d.path, claimFolder)
	if err := os.Mkdir(folder, 0o700); err == nil {
		syncFolder(d.path)
	} else if !errors.Is(err, fs.ErrExist) {
		return err
	}
	err := publish(ctx, folder, claimName(next.number), strings.NewReader(string(next.data)), os.Link)
	if _, linking := errors.AsType[*os.LinkError](err); errors.Is(err, fs.ErrExist) {
		return ErrConflict
	} else if linking {
		return fmt.Errorf("%w; the claim needs a file system with hard links", plainError(err))
	} else if err != nil {
		return err
	}
	numbers, err := d.claimNumbers()
	if err != nil {
		return err
	}
	// A writer that was held up may have got a number that had been used and cleared away.
	if len(numbers) == 0 || slices.Max(numbers) != next.number {
		return ErrConflict
	}
	for _, n := range numbers[:max(len(numbers)-claimsKept, 0)] {
		_ = os.Remove(filepath.Join(folder, claimName(n)))
	}
	return nil
}
