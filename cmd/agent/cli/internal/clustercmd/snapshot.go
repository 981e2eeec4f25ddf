package clustercmd

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/backup"
	"example.com/muster/internal/consuldata"
	"example.com/muster/internal/snapshot"
	"example.com/muster/server/endpoint"
	"example.com/muster/server/state"
)

func snapshotCommands() []command.Command {
	return []command.Command{
		{Name: "snapshot save", Args: "FILE", Summary: "Save the cluster's state to a file", Setup: snapshotSave,
			Help: "The file is verified before it replaces FILE, and only its owner can read it. With -stale it\nworks without a leader. With ACLs it needs a management token. FILE may be s3://BUCKET/NAME.snap,\nor - for standard output. With a key, the archive is encrypted.\n\n  agent snapshot save backup.snap"},
		{Name: "snapshot restore", Args: "FILE", Summary: "Replace the cluster's state with a saved one", Setup: snapshotRestore,
			Help: "Everything written since the snapshot is lost. A damaged file changes nothing. FILE may be\ns3://BUCKET/NAME.snap, or - for standard input.\n\n  agent snapshot restore backup.snap"},
		{Name: "snapshot inspect", Args: "FILE", Summary: "Verify a saved snapshot and show what it holds", Setup: snapshotInspect,
			Help: "It needs no agent. FILE may be s3://BUCKET/NAME.snap, or - for standard input.\n\n  agent snapshot inspect backup.snap"},
		{Name: "snapshot list", Args: "TARGET", Summary: "List the archives in a directory or an S3 bucket", Setup: snapshotList,
			Help: "They come in the order in which restore_when_empty tries them. It needs no agent.\n\n  agent snapshot list s3://bucket/prod"},
		{Name: "snapshot keygen", Summary: "Make a key that encrypts backups", Setup: snapshotKeygen,
			Help: "It is an age identity. Keep a copy away from the servers: without it, no backup can be read.\n\n  (umask 077; agent snapshot keygen > backup.key)"},
	}
}

func snapshotSave(fs *flag.FlagSet) command.Action {
	p := placeFlags(fs)
	fs.StringVar(&p.s3.ServerSideEncryption, "s3-server-side-encryption", "", "`kind` of S3's own encryption: AES256 or aws:kms")
	fs.StringVar(&p.s3.KMSKeyID, "s3-kms-key-id", "", "`ID` of the key for aws:kms")
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 1, 1); err != nil {
			return err
		}
		keys, err := p.keys(env)
		if err != nil {
			return err
		}
		var meta snapshot.Meta
		err = p.write(ctx, env, args[0], func(file io.Writer) error {
			return keys.Seal(file, func(file io.Writer) (err error) {
				meta, err = snapshotDownload(ctx, env, api, file)
				return err
			})
		})
		name, report := args[0], env.Stdout
		if name == standardStream {
			report = env.Stderr
		}
		if name == standardStream || backup.IsRemote(name) {
			name = "the snapshot"
		}
		if err != nil {
			return fmt.Errorf("%s was not saved: %w", name, err)
		}
		if fmt.Fprintf(report, "Saved and verified snapshot to index %d\n", meta.Index); keys.Encrypts() {
			fmt.Fprintln(report, "It is encrypted")
		}
		return nil
	})
}

// snapshotDownload verifies the archive on its way to file.
func snapshotDownload(ctx context.Context, env *command.Env, api *apiclient.Client, file io.Writer) (snapshot.Meta, error) {
	resp, err := api.Do(ctx, apiclient.Request{Method: http.MethodGet, Path: "/v1/snapshot"})
	if err != nil {
		return snapshot.Meta{}, err
	}
	defer resp.Body.Close()
	copied := &snapshotCopy{from: resp.Body, to: file}
	meta, err := snapshot.Read(copied, func(size int64, r io.Reader) error {
		bar := newProgress(env.Stderr, "Saving", r, size)
		defer bar.clear()
		_, err := io.Copy(io.Discard, bar)
		return err
	})
	return meta, cmp.Or(copied.err, err)
}

// snapshotCopy writes what is read. It keeps a write's failure, which is no fault of the archive.
type snapshotCopy struct {
	from io.Reader
	to   io.Writer
	err  error
}

func (c *snapshotCopy) Read(p []byte) (int, error) {
	if c.err != nil {
		return 0, c.err
	}
	n, err := c.from.Read(p)
	_, c.err = c.to.Write(p[:n])
	return n, err
}

// snapshotReplaceFile leaves at path either what was there or all that write wrote, private and synced.
func snapshotReplaceFile(path string, write func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is a directory or a device; name a file")
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	if err = write(file); err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), path); err != nil {
		return err
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		// Windows and some file systems cannot sync a directory.
		_ = dir.Sync()
		_ = dir.Close()
	}
	return nil
}

func snapshotRestore(fs *flag.FlagSet) command.Action {
	p := placeFlags(fs)
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 1, 1); err != nil {
			return err
		}
		file, err := p.open(ctx, env, args[0])
		if err != nil {
			return err
		}
		defer file.close()
		report, err := snapshotVerify(env, file)
		if err != nil {
			return fmt.Errorf("%w; nothing was restored", err)
		}
		bar := newProgress(env.Stderr, "Restoring", file.fromStart(), file.stored.Size())
		body, err := file.decrypt(bar)
		if err == nil {
			err = api.Exec(ctx, apiclient.Request{Method: http.MethodPut, Path: "/v1/snapshot", Body: body})
		}
		bar.clear()
		if err != nil {
			return err
		}
		report.Consul.Print(env.Stdout)
		fmt.Fprintln(env.Stdout, "Restored snapshot")
		return nil
	})
}

// snapshotReport is what inspect prints.
type snapshotReport struct {
	Meta   snapshot.Meta
	Tables []state.TableInfo
	Consul *consuldata.Report `json:",omitempty"`
}

func snapshotVerify(env *command.Env, file *storedArchive) (report snapshotReport, err error) {
	plain, err := file.decrypt(file.fromStart())
	if err != nil {
		return report, err
	}
	report.Meta, err = snapshot.Read(plain, func(size int64, r io.Reader) (err error) {
		bar := newProgress(env.Stderr, "Verifying", r, size)
		defer bar.clear()
		report.Tables, report.Consul, err = endpoint.InspectSnapshot(bar)
		return err
	})
	if err != nil {
		return report, fmt.Errorf("%s: %w", file.name, err)
	}
	return report, nil
}

func snapshotInspect(fs *flag.FlagSet) command.Action {
	asJSON, p := command.FormatFlag(fs), placeFlags(fs)
	return func(ctx context.Context, env *command.Env, args []string) error {
		if err := command.WantArgs(args, 1, 1); err != nil {
			return err
		}
		file, err := p.open(ctx, env, args[0])
		if err != nil {
			return err
		}
		defer file.close()
		report, err := snapshotVerify(env, file)
		if err != nil {
			return err
		}
		if *asJSON {
			return command.PrintJSON(env.Stdout, report)
		}
		table, m := command.NewTable(env.Stdout), report.Meta
		fmt.Fprintf(table, "ID\t%s\nSize\t%d\nIndex\t%d\nTerm\t%d\nVersion\t%d\n", m.ID, m.Size, m.Index, m.Term, m.Version)
		if report.Consul != nil {
			report.Consul.Print(table)
			return table.Flush()
		}
		fmt.Fprint(table, "\nTable\tRows\tBytes\n")
		for _, t := range report.Tables {
			fmt.Fprintf(table, "%s\t%d\t%d\n", t.Name, t.Rows, t.Bytes)
		}
		return table.Flush()
	}
}
