package clustercmd

import (
	"context"
	"flag"
	"fmt"
	"time"

	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/backup"
	"example.com/muster/internal/safetext"
)

// listedArchive is a row of `snapshot list`.
type listedArchive struct {
	Name     string
	Modified time.Time
	Size     int64
	// Index is 0 unless a server named the archive.
	Index     uint64
	Encrypted bool
}

func snapshotList(fs *flag.FlagSet) command.Action {
	asJSON, p := command.FormatFlag(fs), s3Flags(fs)
	return func(ctx context.Context, env *command.Env, args []string) error {
		if err := command.WantArgs(args, 1, 1); err != nil {
			return err
		}
		at, err := p.locate(args[0])
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
		defer cancel()
		archives, err := backup.Archives(ctx, backup.Open(at, p.s3))
		if err != nil {
			return fmt.Errorf("%s: %w", at, err)
		}
		rows := make([]listedArchive, len(archives))
		for i, a := range archives {
			rows[i] = listedArchive{a.Name, a.Modified.UTC().Truncate(time.Second), a.Size, a.Index, a.Encrypted()}
		}
		if *asJSON {
			return command.PrintJSON(env.Stdout, rows)
		} else if len(rows) == 0 {
			fmt.Fprintf(env.Stderr, "%s holds no archives\n", at)
			return nil
		}
		table := command.NewTable(env.Stdout)
		fmt.Fprint(table, "Name\tModified\tBytes\n")
		for _, r := range rows {
			fmt.Fprintf(table, "%s\t%s\t%d\n", safetext.OneLine(r.Name), r.Modified.Format(time.RFC3339), r.Size)
		}
		return table.Flush()
	}
}

func snapshotKeygen(*flag.FlagSet) command.Action {
	return func(_ context.Context, env *command.Env, args []string) error {
		if err := command.WantArgs(args, 0, 0); err != nil {
			return err
		}
		key, err := backup.NewKey()
		if err == nil {
			_, err = fmt.Fprint(env.Stdout, key)
		}
		return err
	}
}
