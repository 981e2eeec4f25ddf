package agent

import (
	"context"
	"slices"

	"example.com/muster/agent/internal/filewatch"
	"example.com/muster/internal/tlsconf"
)

// noteInputs comes first, so that a file which changes during a slow start is not missed.
func (a *Agent) noteInputs(context.Context) error {
	if a.reloads.lastLoaded.Store(a.config); a.config.AutoReload.Enabled {
		a.reloads.atStart = filewatch.Read(a.inputs())
	}
	return nil
}

// inputs also has the files of a config that could not be applied, since one of them may only be late.
func (a *Agent) inputs() []string {
	inForce, loaded := a.Config(), a.reloads.lastLoaded.Load()
	if inForce == loaded {
		return inForce.Inputs()
	}
	return slices.Concat(inForce.Inputs(), loaded.Inputs())
}

func (a *Agent) startAutoReload(context.Context) error {
	if !a.config.AutoReload.Enabled || a.opts.Load == nil {
		return nil
	}
	a.member.run(filewatch.Watcher{
		Files: a.inputs, Since: a.reloads.atStart, Whole: a.certificatesFit,
		Changed: func() {
			a.log.Info("a config file or a certificate has changed")
			// Reload logs its own outcome.
			_, _ = a.Reload()
		},
	}.Run)
	return nil
}

// certificatesFit is false between the arrival of a new key and that of its certificate.
func (a *Agent) certificatesFit() bool {
	a.reloading.Lock()
	defer a.reloading.Unlock()
	next, _, err := a.opts.Load()
	if err != nil {
		// That is for the reload to report.
		return true
	}
	_, err = tlsconf.New(a.reloadedTLS(next))
	return err == nil
}
