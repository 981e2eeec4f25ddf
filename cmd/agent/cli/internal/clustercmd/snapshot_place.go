package clustercmd

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"

	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/backup"
)

// standardStream stands for standard input or output in place of a file's name.
const standardStream = "-"

// places reaches the archives that the snapshot commands name: files, objects in S3, and the standard streams.
type places struct {
	s3      backup.S3Options
	keyFile string
}

func s3Flags(fs *flag.FlagSet) *places {
	p := new(places)
	fs.StringVar(&p.s3.Region, "s3-region", "", "`region` of the bucket (AWS_REGION)")
	fs.StringVar(&p.s3.Endpoint, "s3-endpoint", "", "`URL` of a store that is compatible with S3 (AWS_ENDPOINT_URL_S3)")
	fs.BoolVar(&p.s3.PathStyle, "s3-force-path-style", false, "put the bucket in the URL's path, and not in its host name")
	return p
}

func placeFlags(fs *flag.FlagSet) *places {
	p := s3Flags(fs)
	fs.StringVar(&p.keyFile, "encryption-key-file", "", "`file` of age keys; the first encrypts ("+backup.KeyVariable+" may hold them instead)")
	return p
}

func (p *places) keys(env *command.Env) (keys backup.Keys, err error) {
	name, text := backup.KeyVariable, env.Getenv(backup.KeyVariable)
	if p.keyFile != "" {
		if text, err = backup.ReadKeyFile(p.keyFile); err != nil {
			return keys, fmt.Errorf("-encryption-key-file cannot be read: %w", err)
		}
		name = p.keyFile
	} else if text == "" {
		return keys, nil
	}
	if keys, err = backup.ParseKeys(text); err != nil {
		return keys, fmt.Errorf("%s %w", name, err)
	}
	return keys, nil
}

func (p *places) locate(address string) (backup.Location, error) {
	if option, err := p.s3.Check(); err != nil {
		return backup.Location{}, fmt.Errorf("-s3-%s %w", strings.ReplaceAll(option, "_", "-"), err)
	}
	at, err := backup.Parse(address)
	if err != nil {
		return at, fmt.Errorf("the address %w", err)
	}
	return at, nil
}

// object returns the store and the name of one archive in S3.
func (p *places) object(address string) (backup.Store, string, error) {
	at, err := p.locate(address)
	if err != nil {
		return nil, "", err
	}
	folder, name := at.Split()
	if _, ok := backup.Describe(backup.Object{Name: name}); !ok {
		return nil, "", fmt.Errorf("%s names no archive, which ends in .snap or .snap.age; 'agent snapshot list' shows those in a target", at)
	}
	return backup.Open(folder, p.s3), name, nil
}

// write leaves at a file or an object either what was there, or all that write wrote.
func (p *places) write(ctx context.Context, env *command.Env, name string, write func(io.Writer) error) error {
	if name == standardStream {
		if file, ok := env.Stdout.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
			return errors.New("standard output is a terminal; send it to a file or a program")
		}
		return write(env.Stdout)
	} else if !backup.IsRemote(name) {
		return snapshotReplaceFile(name, write)
	}
	store, name, err := p.object(name)
	if err != nil {
		return err
	}
	spool, err := backup.NewSpool("")
	if err != nil {
		return err
	}
	defer spool.Close()
	if err := write(spool); err != nil {
		return err
	}
	return store.Put(ctx, name, spool.Reader())
}

// storedArchive can be read more than once. It stays encrypted on disk.
type storedArchive struct {
	name   string
	stored *io.SectionReader
	keys   backup.Keys
	close  func()
}

func (p *places) open(ctx context.Context, env *command.Env, name string) (a *storedArchive, err error) {
	a = &storedArchive{name: name}
	if a.keys, err = p.keys(env); err != nil {
		return nil, err
	}
	if backup.IsRemote(name) {
		store, object, err := p.object(name)
		if err != nil {
			return nil, err
		}
		return a, a.spool(func(w io.Writer) error { return store.Get(ctx, object, w) })
	}
	from := env.Stdin
	if name == standardStream {
		a.name = "standard input"
	} else {
		file, err := os.Open(name)
		if err != nil {
			return nil, err
		}
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			a.stored, a.close = io.NewSectionReader(file, 0, info.Size()), func() { _ = file.Close() }
			return a, nil
		} else if err == nil && info.IsDir() {
			return nil, errors.Join(fmt.Errorf("%s is a directory; 'agent snapshot list' shows the archives in it", name), file.Close())
		}
		defer file.Close()
		from = file
	}
	return a, a.spool(func(w io.Writer) error {
		_, err := io.Copy(w, from)
		return err
	})
}

func (a *storedArchive) spool(fill func(io.Writer) error) error {
	spool, err := backup.NewSpool("")
	if err != nil {
		return err
	}
	if err := fill(spool); err != nil {
		spool.Close()
		return fmt.Errorf("%s: %w", a.name, err)
	}
	a.stored, a.close = spool.Reader(), spool.Close
	return nil
}

// fromStart reads the stored bytes afresh.
func (a *storedArchive) fromStart() io.Reader {
	return io.NewSectionReader(a.stored, 0, a.stored.Size())
}

// decrypt turns the stored bytes into the archive.
func (a *storedArchive) decrypt(stored io.Reader) (io.Reader, error) {
	plain, err := a.keys.Unseal(stored)
	if errors.Is(err, backup.ErrKey) {
		return nil, fmt.Errorf("%s: %w; give its key with -encryption-key-file or %s", a.name, err, backup.KeyVariable)
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", a.name, err)
	}
	return plain, nil
}
