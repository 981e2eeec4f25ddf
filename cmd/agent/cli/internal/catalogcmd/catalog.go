package catalogcmd

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/model"
)

func catalogCommands() []command.Command {
	return []command.Command{
		{Name: "catalog datacenters", Summary: "List the known datacenters, nearest first", Setup: setupCatalogDatacenters},
		{
			Name: "catalog nodes", Summary: "List the nodes in the catalog", Setup: setupCatalogNodes,
			Help: "Example:\n  agent catalog nodes -service web -near _agent",
		},
		{
			Name: "catalog services", Summary: "List the services in the catalog", Setup: setupCatalogServices,
			Help: "Example:\n  agent catalog services -node web-1 -tags",
		},
		rttCommand(),
	}
}

func setupCatalogDatacenters(fs *flag.FlagSet) command.Action {
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 0, 0); err != nil {
			return err
		}
		names, err := apiclient.Get[[]string](ctx, api, "/v1/catalog/datacenters", nil)
		for _, name := range names {
			fmt.Fprintln(env.Stdout, name)
		}
		return err
	})
}

// catalogSelectionFlags declares the flags that narrow a list. The result holds their parameters once they are parsed.
func catalogSelectionFlags(fs *flag.FlagSet) url.Values {
	query := url.Values{}
	fs.Func("node-meta", "keep only nodes with this `key=value` pair; may be repeated", func(pair string) error {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return fmt.Errorf("write it as key=value")
		}
		query.Add("node-meta", key+":"+value)
		return nil
	})
	fs.Func("filter", "keep only what this `expression` selects", func(expr string) error {
		query.Set("filter", expr)
		return nil
	})
	return query
}

func setupCatalogNodes(fs *flag.FlagSet) command.Action {
	query := catalogSelectionFlags(fs)
	detailed := fs.Bool("detailed", false, "show whole IDs, tagged addresses and metadata")
	near := fs.String("near", "", "sort by round-trip time from this `node`, or from _agent")
	service := fs.String("service", "", "list the node of each instance of this `service`")
	asJSON := command.FormatFlag(fs)
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 0, 0); err != nil {
			return err
		}
		if *near != "" {
			query.Set("near", *near)
		}
		nodes, err := fetchCatalogNodes(ctx, api, *service, query)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return command.PrintJSON(env.Stdout, nodes)
		case len(nodes) == 0:
			fmt.Fprintln(env.Stderr, "No nodes match the given query - try expanding your search.")
			return nil
		}
		table := command.NewTable(env.Stdout)
		if *detailed {
			fmt.Fprintln(table, "Node\tID\tAddress\tDC\tTaggedAddresses\tMeta")
		} else {
			fmt.Fprintln(table, "Node\tID\tAddress\tDC")
		}
		for _, n := range nodes {
			cells := []string{n.Node, n.ID, n.Address, n.Datacenter, catalogPairs(n.TaggedAddresses), catalogPairs(n.Meta)}
			if !*detailed {
				cells[1], _, _ = strings.Cut(n.ID, "-")
				cells = cells[:4]
			}
			fmt.Fprintln(table, catalogRow(cells...))
		}
		return table.Flush()
	})
}

func fetchCatalogNodes(ctx context.Context, api *apiclient.Client, service string, query url.Values) ([]model.Node, error) {
	if service == "" {
		return apiclient.Get[[]model.Node](ctx, api, "/v1/catalog/nodes", query)
	}
	instances, err := apiclient.Get[[]model.ServiceNode](ctx, api, "/v1/catalog/service/"+service, query)
	nodes := make([]model.Node, len(instances))
	for i, s := range instances {
		nodes[i] = model.Node{ID: s.ID, Node: s.Node, Address: s.Address, Datacenter: s.Datacenter, TaggedAddresses: s.TaggedAddresses, Meta: s.NodeMeta}
	}
	return nodes, err
}

func catalogPairs(m map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		pairs = append(pairs, key+"="+m[key])
	}
	return strings.Join(pairs, ", ")
}

// catalogRow joins cells with tabs. Control characters in them could break the table or drive the terminal.
func catalogRow(cells ...string) string {
	for i, cell := range cells {
		cells[i] = strings.Map(func(r rune) rune {
			if r < ' ' || (r >= 0x7f && r < 0xa0) {
				return '?'
			}
			return r
		}, cell)
	}
	return strings.Join(cells, "\t")
}

func setupCatalogServices(fs *flag.FlagSet) command.Action {
	query := catalogSelectionFlags(fs)
	node := fs.String("node", "", "list only the services on this `node`, by name or ID")
	showTags := fs.Bool("tags", false, "show each service's tags")
	asJSON := command.FormatFlag(fs)
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, args []string) error {
		if err := command.WantArgs(args, 0, 0); err != nil {
			return err
		}
		services, err := fetchCatalogServices(ctx, api, *node, query)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return command.PrintJSON(env.Stdout, services)
		case len(services) == 0:
			fmt.Fprintln(env.Stderr, "No services match the given query - try expanding your search.")
			return nil
		}
		table := command.NewTable(env.Stdout)
		for _, name := range slices.Sorted(maps.Keys(services)) {
			if *showTags {
				// Consul's gap between these two columns is six spaces.
				fmt.Fprintln(table, catalogRow(name+"    ", strings.Join(services[name], ",")))
			} else {
				fmt.Fprintln(table, catalogRow(name))
			}
		}
		return table.Flush()
	})
}

func fetchCatalogServices(ctx context.Context, api *apiclient.Client, node string, query url.Values) (map[string][]string, error) {
	if node == "" {
		return apiclient.Get[map[string][]string](ctx, api, "/v1/catalog/services", query)
	}
	found, err := apiclient.Get[model.NodeServices](ctx, api, "/v1/catalog/node/"+node, query)
	services := map[string][]string{}
	for _, s := range found.Services {
		tags := append(append([]string{}, services[s.Service]...), s.Tags...)
		slices.Sort(tags)
		services[s.Service] = slices.Compact(tags)
	}
	return services, err
}
