package diagcmd

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"net/http"
	"time"

	"example.com/muster/agent"
	"example.com/muster/agent/config"
	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/checklist"
)

func doctorCommand() command.Command {
	return command.Command{
		Name: "doctor", Summary: "Check each step from the config to the quorum, and say how to mend what fails",
		Help: `With no config options it asks the running agent, which needs agent:read and no leader. With the
agent's own options it checks from this process, needs no agent, and changes nothing.
Exits 1 on a problem, and 0 if there are only warnings.

Examples:
  agent doctor
  agent doctor -config-dir=/etc/muster.d -format=json`,
		Setup: setupDoctor,
	}
}

func setupDoctor(fs *flag.FlagSet) command.Action {
	asJSON := command.FormatFlag(fs)
	var flags config.Flags
	ofAgent, ofAPI := flag.NewFlagSet("", flag.ContinueOnError), flag.NewFlagSet("", flag.ContinueOnError)
	flags.Register(ofAgent)
	online := command.WithAPI(ofAPI, func(ctx context.Context, env *command.Env, api *apiclient.Client, _ []string) error {
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		report, err := apiclient.Get[checklist.Report](ctx, api, "/v1/agent/doctor", nil)
		if _, down := errors.AsType[*apiclient.UnreachableError](err); down {
			return fmt.Errorf("%w\nTo check an agent that is not running, give its options: agent doctor -config-dir=DIR", err)
		} else if apiclient.IsStatus(err, http.StatusForbidden) {
			return reportJoinAlone(ctx, env, api, err, *asJSON)
		} else if err != nil {
			return err
		}
		return printDoctorReport(env, report, *asJSON)
	})
	// Both sets have -datacenter. It is the agent's here, since no other datacenter can be asked.
	for _, set := range []*flag.FlagSet{ofAgent, ofAPI} {
		set.VisitAll(func(f *flag.Flag) {
			if fs.Lookup(f.Name) == nil {
				fs.Var(f.Value, f.Name, f.Usage)
			}
		})
	}
	return func(ctx context.Context, env *command.Env, args []string) error {
		if len(args) > 0 {
			// The stray word is not echoed: it may be the secret half of a join string that lost its quotes.
			return command.UsageError("doctor takes only options; name a config with -config-dir or -config-file")
		}
		var agentFlag, apiFlag string
		fs.Visit(func(f *flag.Flag) {
			switch {
			case f.Name == "datacenter":
			case ofAgent.Lookup(f.Name) != nil:
				agentFlag = f.Name
			case ofAPI.Lookup(f.Name) != nil:
				apiFlag = f.Name
			}
		})
		switch {
		case agentFlag == "":
			return online(ctx, env, args)
		case apiFlag != "":
			return command.UsageError(fmt.Sprintf("-%s asks a running agent and -%s checks a config; give one kind", apiFlag, agentFlag))
		}
		report := agent.Examine(ctx, func() (*config.Config, []config.Warning, error) { return config.Load(flags, env.ConfigOptions()) })
		if ctx.Err() != nil {
			return errors.New("interrupted")
		}
		return printDoctorReport(env, report, *asJSON)
	}
}

// reportJoinAlone gives what the agent's own machine may know with no token, if the token is not all that is wrong.
func reportJoinAlone(ctx context.Context, env *command.Env, api *apiclient.Client, refusal error, asJSON bool) error {
	sections, err := apiclient.Get[infoSections](ctx, api, "/v1/agent/why", nil)
	join, report := sections["retry_join_lan"], checklist.Report{Running: true}
	if err != nil || (join["reason"] == "" && join["leader"] != "") {
		return refusal
	}
	report.Add(checklist.Check{
		Subject: "cluster", Name: "join", Status: checklist.Failed, Reason: join["reason"], Detail: cmp.Or(join["detail"], "state = "+join["state"]), Fix: join["hint"],
	}, checklist.Check{
		Subject: "agent", Name: "the rest", Status: checklist.NotChecked,
		Detail: "it needs the recovery token, or one with agent:read and a leader to check that; 'agent doctor -config-dir=DIR' needs none",
	})
	return printDoctorReport(env, report, asJSON)
}

func printDoctorReport(env *command.Env, report checklist.Report, asJSON bool) (err error) {
	if asJSON {
		err = command.PrintJSON(env.Stdout, report)
	} else {
		err = report.Print(env.Stdout)
	}
	if err == nil && report.Problems > 0 {
		return command.ExitStatus(1)
	}
	return err
}
