package securitycmd

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/pki"
	"example.com/muster/internal/textenc"
)

const (
	tlsMaxDays = 36500
	tlsMaxPEM  = 1 << 20
)

func tlsCommands() []command.Command {
	return []command.Command{{
		Name: "tls ca create", Summary: "Create a certificate authority in the current directory", Setup: tlsCACreate,
		Help: "Writes DOMAIN-agent-ca.pem, which every agent needs, and DOMAIN-agent-ca-key.pem, which none does.",
	}, {
		Name: "tls cert create", Summary: "Create a certificate signed by that authority", Setup: tlsCertCreate,
		Help: "Writes DC-KIND-DOMAIN-N.pem and DC-KIND-DOMAIN-N-key.pem, with the first N that is free.\n\n  agent tls cert create -server -dc dc1",
	}}
}

func tlsCACreate(flags *flag.FlagSet) command.Action {
	days := flags.Int("days", 1825, "`days` for which the CA is valid")
	domain := flags.String("domain", "consul", "the cluster's DNS `domain`")
	name := flags.String("common-name", "", "the CA's common `name` (default: a unique one)")
	constrain := flags.Bool("name-constraint", false, "let the CA sign only for the domain and localhost")
	var extra command.ListFlag
	flags.Var(&extra, "additional-name-constraint", "a further `domain` to allow with -name-constraint (repeatable)")
	flags.String("cluster-id", "", "ignored: Consul uses this `ID` for its service mesh")
	return func(_ context.Context, env *command.Env, args []string) error {
		*domain = strings.TrimSuffix(*domain, ".")
		if err := cmp.Or(command.WantArgs(args, 0, 0), tlsCheckDays(*days), tlsCheckName("-domain", *domain)); err != nil {
			return err
		}
		o := pki.CAOptions{Name: cmp.Or(*name, "Muster Agent CA"), ExactName: *name != "", NotAfter: time.Now().AddDate(0, 0, *days)}
		if *constrain {
			o.Domains = append([]string{*domain, "localhost"}, extra...)
		} else if len(extra) > 0 {
			return command.UsageError("-additional-name-constraint needs -name-constraint")
		}
		ca, err := pki.NewCA(o)
		if err != nil {
			return err
		}
		err = tlsSave(env, *domain+"-agent-ca", ca)
		if taken, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("%s already exists; move it away, or run this in another directory", taken.Path)
		}
		return err
	}
}

func tlsCertCreate(flags *flag.FlagSet) command.Action {
	server := flags.Bool("server", false, "make a server's certificate")
	client := flags.Bool("client", false, "make a client agent's certificate")
	forCLI := flags.Bool("cli", false, "make a certificate for callers of the HTTPS API")
	caFile := flags.String("ca", "#DOMAIN#-agent-ca.pem", "the CA's certificate `file`")
	keyFile := flags.String("key", "#DOMAIN#-agent-ca-key.pem", "the CA's key `file`")
	days := flags.Int("days", 365, "`days` for which the certificate is valid")
	dc := flags.String("dc", "dc1", "the `datacenter`")
	domain := flags.String("domain", "consul", "the cluster's DNS `domain`")
	node := flags.String("node", "", "with -server, add the `name` NODE.server.DC.DOMAIN")
	var names, ips command.ListFlag
	flags.Var(&names, "additional-dnsname", "a further DNS `name`; localhost is always included (repeatable)")
	flags.Var(&ips, "additional-ipaddress", "a further IP `address`; agents always get 127.0.0.1 (repeatable)")
	return func(_ context.Context, env *command.Env, args []string) error {
		*domain = strings.TrimSuffix(*domain, ".")
		if err := cmp.Or(command.WantArgs(args, 0, 0), tlsCheckDays(*days), tlsCheckName("-domain", *domain), tlsCheckName("-dc", *dc)); err != nil {
			return err
		}
		kind := map[[3]bool]string{{true, false, false}: "server", {false, true, false}: "client", {false, false, true}: "cli"}[[3]bool{*server, *client, *forCLI}]
		if kind == "" {
			return command.UsageError("choose one of -server, -client and -cli")
		}
		leaf := pki.Leaf{Name: kind + "." + *dc + "." + *domain, NotAfter: time.Now().AddDate(0, 0, *days)}
		if *node != "" && !*server {
			return command.UsageError("-node needs -server")
		} else if *node != "" {
			names = append(names, *node+"."+leaf.Name)
		}
		if !*forCLI {
			ips = append(ips, "127.0.0.1")
		}
		if err := tlsAddNames(&leaf, names, ips); err != nil {
			return err
		}
		*caFile, *keyFile = strings.ReplaceAll(*caFile, "#DOMAIN#", *domain), strings.ReplaceAll(*keyFile, "#DOMAIN#", *domain)
		pair, err := tlsIssue(env, *caFile, *keyFile, leaf)
		if err != nil {
			return err
		}
		if *server {
			fmt.Fprintln(env.Stdout, "==> WARNING: Whoever holds a server's key can become a server and read all\n    of the cluster's state, ACL tokens included. Keep it on the servers only.")
		}
		fmt.Fprintf(env.Stdout, "==> Using %s and %s\n", *caFile, *keyFile)
		for n := 0; ; n++ {
			if err := tlsSave(env, fmt.Sprintf("%s-%s-%s-%d", *dc, kind, *domain, n), pair); !errors.Is(err, fs.ErrExist) {
				return err
			}
		}
	}
}

func tlsAddNames(leaf *pki.Leaf, names, ips []string) error {
	for _, name := range slices.Concat([]string{leaf.Name, "localhost"}, names) {
		if name = strings.TrimSuffix(strings.TrimSpace(name), "."); name == "" || slices.Contains(leaf.DNSNames, name) {
			continue
		}
		if err := tlsCheckName("the DNS name", strings.TrimPrefix(name, "*.")); err != nil {
			return err
		}
		leaf.DNSNames = append(leaf.DNSNames, name)
	}
	for _, text := range ips {
		ip, err := netip.ParseAddr(strings.TrimSpace(text))
		if err != nil {
			return command.UsageError(fmt.Sprintf("-additional-ipaddress %q is not an IP address", text))
		}
		if !slices.Contains(leaf.IPs, ip) {
			leaf.IPs = append(leaf.IPs, ip)
		}
	}
	return nil
}

func tlsIssue(env *command.Env, caFile, keyFile string, leaf pki.Leaf) (pki.Pair, error) {
	cert, certErr := textenc.ReadFile(caFile, tlsMaxPEM)
	key, keyErr := textenc.ReadFile(keyFile, tlsMaxPEM)
	if err := cmp.Or(certErr, keyErr); err != nil {
		return pki.Pair{}, fmt.Errorf("reading the CA: %w; run 'agent tls ca create' first, or give -ca and -key", err)
	}
	pair, err := pki.Pair{Cert: cert, Key: key}.Issue(leaf)
	if err != nil {
		return pair, err
	}
	expires, err := pki.Verify(cert, pair.Cert)
	if err != nil {
		return pair, fmt.Errorf("the certificate would not be accepted: %w", err)
	}
	if leaf.NotAfter.Sub(expires) > 24*time.Hour {
		fmt.Fprintf(env.Stderr, "==> The certificate expires with its CA, on %s\n", expires.Format(time.DateOnly))
	}
	return pair, nil
}

func tlsCheckDays(days int) error {
	if days < 1 || days > tlsMaxDays {
		return command.UsageError(fmt.Sprintf("-days must be from 1 to %d", tlsMaxDays))
	}
	return nil
}

// tlsCheckName also keeps a name from steering the files that are named after it.
func tlsCheckName(what, name string) error {
	if slices.Contains(strings.Split(name, "."), "") || strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789-_.") != "" {
		return command.UsageError(fmt.Sprintf("%s %q may hold only letters, digits, '-', '_' and single dots", what, name))
	}
	return nil
}

// tlsSave writes both files or neither, and never replaces one.
func tlsSave(env *command.Env, stem string, pair pki.Pair) error {
	certFile, keyFile := stem+".pem", stem+"-key.pem"
	if err := tlsCreateFile(certFile, pair.Cert, 0o644); err != nil {
		return err
	}
	if err := tlsCreateFile(keyFile, pair.Key, 0o600); err != nil {
		_ = os.Remove(certFile)
		return err
	}
	fmt.Fprintf(env.Stdout, "==> Saved %s\n==> Saved %s\n", certFile, keyFile)
	return nil
}

func tlsCreateFile(name, content string, mode fs.FileMode) error {
	f, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = f.WriteString(content)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		_ = os.Remove(name)
	}
	return err
}
