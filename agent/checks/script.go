package checks

import (
	"context"
	"errors"
	"os/exec"

	"example.com/muster/internal/model"
	"example.com/muster/internal/proc"
)

// probeScript follows the Nagios convention: 0 passes, 1 warns, and all else is critical.
func probeScript(ctx context.Context, def *model.CheckDefinition, opts Options) Result {
	output := &headBuffer{limit: opts.OutputLimit(def)}
	cmd := proc.Command(ctx, def.Args)
	cmd.Stdout, cmd.Stderr = output, output
	err := cmd.Run()
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil:
		return Result{model.HealthPassing, output.String()}
	case exited && exit.ExitCode() == 1:
		return Result{model.HealthWarning, output.String()}
	case exited && output.total > 0:
		return Result{model.HealthCritical, output.String()}
	case output.total > 0:
		return critical("Script: %v\n\n%s", explain(ctx, err), output)
	default:
		return critical("Script: %v", explain(ctx, err))
	}
}
