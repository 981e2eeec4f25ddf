package clustercmd

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/serf/serf"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
)

type memberRow struct {
	Name   string
	Addr   string
	Port   int
	Status serf.MemberStatus
	Tags   map[string]string
}

func membersCommand() command.Command {
	return command.Command{
		Name: "members", Summary: "List the members of the gossip pool", Help: "Exits 2 if none matches.",
		Setup: func(fs *flag.FlagSet) command.Action {
			wan := fs.Bool("wan", false, "list the servers of all datacenters")
			detailed := fs.Bool("detailed", false, "show every tag")
			status := fs.String("status", "", "keep only members whose status matches this `regexp`")
			expr := fs.String("filter", "", "keep only members that match this `expression`")
			fs.String("segment", "", "accepted for Consul's scripts; there are no segments")
			asJSON := command.FormatFlag(fs)
			return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
				if err := command.WantArgs(args, 0, 0); err != nil {
					return err
				}
				match, err := regexp.Compile(*status)
				if err != nil {
					return command.UsageError("-status: " + err.Error())
				}
				query := wanQuery(*wan)
				query.Set("filter", *expr)
				members, err := apiclient.Get[[]memberRow](ctx, api, "/v1/agent/members", query)
				if err != nil {
					return err
				}
				members = slices.DeleteFunc(members, func(m memberRow) bool { return !match.MatchString(m.Status.String()) })
				if *asJSON {
					err = command.PrintJSON(env.Stdout, members)
				} else if len(members) > 0 {
					err = printMembers(env.Stdout, members, *detailed)
				}
				if err == nil && len(members) == 0 {
					return command.ExitStatus(2)
				}
				return err
			})
		},
	}
}

// wanQuery leaves the parameter out for the LAN, since Consul takes any value of it for true.
func wanQuery(wan bool) url.Values {
	if wan {
		return url.Values{"wan": {"1"}}
	}
	return url.Values{}
}

func printMembers(w io.Writer, members []memberRow, detailed bool) error {
	// The role "consul" sorts before "node", which puts the servers first.
	slices.SortFunc(members, func(a, b memberRow) int {
		return cmp.Or(cmp.Compare(a.Tags["role"], b.Tags["role"]), cmp.Compare(a.Name, b.Name))
	})
	table, columns := command.NewTable(w), "Type\tBuild\tProtocol\tDC\tSegment"
	if detailed {
		columns = "Tags"
	}
	fmt.Fprintf(table, "Node\tAddress\tStatus\t%s\n", columns)
	for _, m := range members {
		kind, segment := "client", "<default>"
		if m.Tags["role"] == "consul" {
			kind, segment = "server", "<all>"
		}
		rest := strings.Join([]string{kind, m.Tags["build"], m.Tags["vsn"], m.Tags["dc"], segment}, "\t")
		if detailed {
			var tags []string
			for _, name := range slices.Sorted(maps.Keys(m.Tags)) {
				tags = append(tags, name+"="+m.Tags[name])
			}
			rest = strings.Join(tags, ",")
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", m.Name, net.JoinHostPort(m.Addr, strconv.Itoa(m.Port)), m.Status, rest)
	}
	return table.Flush()
}
