package clustercmd

import (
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
	"example.com/muster/internal/snapshot"
	"example.com/muster/server/state"
)

func snapshotCommands() []command.Command {
	return []command.Command{
		{Name: "snapshot save", Args: "FILE", Summary: "Save the cluster's state to a file", Setup: snapshotSave,
			Help: "The file is verified before it replaces FILE, and only its owner can read it. With -stale it\nworks without a leader. With ACLs it needs a management token.\n\n  agent snapshot save backup.snap"},
		{Name: "snapshot restore", Args: "FILE", Summary: "Replace the cluster's state with a saved one", Setup: snapshotRestore,
			Help: "Everything written since the snapshot is lost. A damaged file changes nothing.\n\n  agent snapshot restore backup.snap"},
		{Name: "snapshot inspect", Args: "FILE", Summary: "Verify a saved snapshot and show what it holds", Setup: snapshotInspect,
			Help: "It needs no agent.\n\n  agent snapshot inspect backup.snap"},
	}
}

func snapshotSave(fs *flag.FlagSet) command.Action {
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 1, 1); err != nil {
			return err
		}
		var meta snapshot.Meta
		err := snapshotReplaceFile(args[0], func(file io.Writer) error {
			resp, err := api.Do(ctx, apiclient.Request{Method: http.MethodGet, Path: "/v1/snapshot"})
			if err != nil {
				return err
			}
			defer resp.Body.Close()
			copied := &snapshotCopy{from: resp.Body, to: file}
			meta, err = snapshot.Read(copied, func(size int64, r io.Reader) error {
				bar := newProgress(env.Stderr, "Saving", r, size)
				defer bar.clear()
				_, err := io.Copy(io.Discard, bar)
				return err
			})
			if copied.err != nil {
				return copied.err
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("%s was not saved: %w", args[0], err)
		}
		fmt.Fprintf(env.Stdout, "Saved and verified snapshot to index %d\n", meta.Index)
		return nil
	})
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
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 1, 1); err != nil {
			return err
		}
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		if _, err := snapshotVerify(env, file); err != nil {
			return fmt.Errorf("%w; nothing was restored", err)
		}
		size, err := file.Seek(0, io.SeekEnd)
		if err != nil {
			return err
		}
		bar := newProgress(env.Stderr, "Restoring", io.NewSectionReader(file, 0, size), size)
		err = api.Exec(ctx, apiclient.Request{Method: http.MethodPut, Path: "/v1/snapshot", Body: bar})
		bar.clear()
		if err != nil {
			return err
		}
		fmt.Fprintln(env.Stdout, "Restored snapshot")
		return nil
	})
}

// snapshotReport is what inspect prints.
type snapshotReport struct {
	Meta   snapshot.Meta
	Tables []state.TableInfo
}

func snapshotVerify(env *command.Env, file *os.File) (report snapshotReport, err error) {
	report.Meta, err = snapshot.Read(file, func(size int64, r io.Reader) (err error) {
		bar := newProgress(env.Stderr, "Verifying", r, size)
		defer bar.clear()
		report.Tables, err = state.Inspect(bar)
		return err
	})
	if err != nil {
		return report, fmt.Errorf("%s: %w", file.Name(), err)
	}
	return report, nil
}

func snapshotInspect(fs *flag.FlagSet) command.Action {
	asJSON := command.FormatFlag(fs)
	return func(_ context.Context, env *command.Env, args []string) error {
		if err := command.WantArgs(args, 1, 1); err != nil {
			return err
		}
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer file.Close()
		report, err := snapshotVerify(env, file)
		if err != nil {
			return err
		}
		if *asJSON {
			return command.PrintJSON(env.Stdout, report)
		}
		table, m := command.NewTable(env.Stdout), report.Meta
		fmt.Fprintf(table, "ID\t%s\nSize\t%d\nIndex\t%d\nTerm\t%d\nVersion\t%d\n", m.ID, m.Size, m.Index, m.Term, m.Version)
		fmt.Fprint(table, "\nTable\tRows\tBytes\n")
		for _, t := range report.Tables {
			fmt.Fprintf(table, "%s\t%d\t%d\n", t.Name, t.Rows, t.Bytes)
		}
		return table.Flush()
	}
}
