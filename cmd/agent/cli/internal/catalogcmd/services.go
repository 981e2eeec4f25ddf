package catalogcmd

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"

	"example.com/muster/agent/config"
	"example.com/muster/cmd/agent/cli/internal/apiclient"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/model"
)

func servicesCommands() []command.Command {
	return []command.Command{{
		Name:    "services register",
		Args:    "[FILE...]",
		Summary: "Register services with the agent",
		Help: `Give either config files and directories that define services, or -name.

  agent services register web.hcl
  agent services register -name web -port 8080 -tag v2`,
		Setup: servicesRegister,
	}, {
		Name:    "services deregister",
		Args:    "[FILE...]",
		Summary: "Deregister services from the agent",
		Help: `Give either the files that defined the services, or -id. A service from the
agent's own config comes back at its next reload.`,
		Setup: servicesDeregister,
	}}
}

func servicesRegister(fs *flag.FlagSet) command.Action {
	def := model.ServiceDefinition{Meta: map[string]string{}, TaggedAddresses: map[string]model.ServiceAddress{}}
	fs.StringVar(&def.Name, "name", "", "`name` of the service")
	fs.StringVar(&def.ID, "id", "", "`ID` of this instance (default: the name)")
	fs.StringVar(&def.Address, "address", "", "`address` of the service (default: the node's)")
	fs.IntVar(&def.Port, "port", 0, "`port` of the service")
	fs.StringVar(&def.SocketPath, "socket", "", "`path` of the service's Unix socket")
	fs.Var((*command.ListFlag)(&def.Tags), "tag", "a `tag`; may be repeated")
	fs.Func("meta", "metadata as `key=value`; may be repeated", func(pair string) error {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return errors.New("use key=value")
		}
		def.Meta[key] = value
		return nil
	})
	fs.Func("tagged-address", "another address as `tag=host[:port]`; may be repeated", func(pair string) (err error) {
		tag, address, ok := strings.Cut(pair, "=")
		if !ok {
			return errors.New("use tag=host or tag=host:port")
		}
		def.TaggedAddresses[tag], err = servicesParseAddress(address)
		return err
	})
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, files []string) error {
		byFlags := def.ID+def.Name+def.Address+def.SocketPath != "" || def.Port != 0 || len(def.Tags)+len(def.Meta)+len(def.TaggedAddresses) > 0
		if byFlags == (len(files) > 0) || byFlags && def.Name == "" {
			return command.UsageError("give either files, or -name with the other options")
		}
		defs, err := servicesLoad(env, files, def)
		if err != nil {
			return err
		}
		for _, def := range defs {
			if def.Token != "" {
				fmt.Fprintf(env.Stderr, "Warning: the token in the definition of %q is not used; pass it with -token-file or CONSUL_HTTP_TOKEN\n", def.Name)
			}
			if err := api.Exec(ctx, apiclient.Request{Method: http.MethodPut, Path: "/v1/agent/service/register", Body: apiclient.JSON(def)}); err != nil {
				return fmt.Errorf("registering service %q: %w", def.Name, err)
			}
			fmt.Fprintln(env.Stdout, "Registered service:", def.Name)
		}
		return nil
	})
}

func servicesParseAddress(text string) (model.ServiceAddress, error) {
	host, portText, err := net.SplitHostPort(text)
	if err != nil {
		return model.ServiceAddress{Address: strings.Trim(text, "[]")}, nil
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil {
		return model.ServiceAddress{}, errors.New("the port must be a number up to 65535")
	}
	return model.ServiceAddress{Address: host, Port: int(port)}, nil
}

func servicesDeregister(fs *flag.FlagSet) command.Action {
	id := fs.String("id", "", "`ID` of the instance")
	return command.WithAPI(fs, func(ctx context.Context, env *command.Env, api *apiclient.Client, files []string) error {
		if (*id != "") == (len(files) > 0) {
			return command.UsageError("give either files or -id")
		}
		defs, err := servicesLoad(env, files, model.ServiceDefinition{ID: *id})
		if err != nil {
			return err
		}
		for _, def := range defs {
			id := def.ServiceID()
			// The API accepts an unknown ID in silence, which would hide a typo.
			unknown := api.Exec(ctx, apiclient.Request{Method: http.MethodGet, Path: "/v1/agent/service/" + id})
			if err := api.Exec(ctx, apiclient.Request{Method: http.MethodPut, Path: "/v1/agent/service/deregister/" + id}); err != nil {
				return fmt.Errorf("deregistering service %q: %w", id, err)
			}
			if apiclient.IsStatus(unknown, http.StatusNotFound) {
				fmt.Fprintf(env.Stderr, "Warning: this agent had no service with the ID %q\n", id)
			}
			fmt.Fprintln(env.Stdout, "Deregistered service:", id)
		}
		return nil
	})
}

// servicesLoad returns the services in files or, if there are no files, fromFlags.
func servicesLoad(env *command.Env, files []string, fromFlags model.ServiceDefinition) ([]model.ServiceDefinition, error) {
	if len(files) == 0 {
		return []model.ServiceDefinition{fromFlags}, nil
	}
	defs, warnings, err := config.LoadServices(files)
	for _, warning := range warnings {
		fmt.Fprintln(env.Stderr, "Warning:", warning)
	}
	return defs, err
}
