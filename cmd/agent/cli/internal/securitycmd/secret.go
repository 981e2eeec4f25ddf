package securitycmd

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"

	"example.com/muster/agent/config"
	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/clustersecret"
	"example.com/muster/internal/pki"
	"example.com/muster/internal/textenc"
)

const (
	defaultSecretFile = "cluster.secret"
	maxSecretFile     = 1 << 20
	secretSource      = "With no FILE it reads " + config.ClusterSecretVariable + ", or else ./" + defaultSecretFile + "; - is standard input."
)

func secretCommands() []command.Command {
	return []command.Command{
		{
			Name: "secret create", Args: "[FILE]", Summary: "Make the one secret that closes a cluster, and print its public pin",
			Help: `It writes FILE (default ./` + defaultSecretFile + `), and never replaces one; with - it prints the secret instead.
Give the secret to the servers only, as cluster_secret_file or ` + config.ClusterSecretVariable + `, and the pin
to the clients, as auto_config.ca_pin. docs/closed-cluster.md has the rest.`,
			Setup: func(*flag.FlagSet) command.Action { return createSecret },
		},
		secretReader("secret pin", "Print the pin of a cluster secret, or of a CA's certificate", printPins),
		secretReader("secret token", "Print the management token of a cluster secret", fromSecret(func(set clustersecret.Set) (string, error) {
			return set[0].ManagementToken() + "\n", nil
		})),
		secretReader("secret ca", "Print the CA certificate of a cluster secret, for callers of the servers' HTTPS port", fromSecret(caCertificates)),
	}
}

func createSecret(_ context.Context, env *command.Env, args []string) error {
	if err := command.WantArgs(args, 0, 1); err != nil {
		return err
	}
	file, secret := append(args, defaultSecretFile)[0], clustersecret.New()+"\n"
	pin, err := printPins(secret)
	if err != nil {
		return err
	}
	if file == "-" {
		fmt.Fprint(env.Stderr, "The clients' auto_config.ca_pin is ", pin)
		_, err := fmt.Fprint(env.Stdout, secret)
		return err
	}
	f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s exists, and a cluster may depend on it; give another name, or run 'agent secret pin' for its pin", file)
	} else if err != nil {
		return err
	}
	_, err = f.WriteString(secret)
	if err = errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(file))
	}
	fmt.Fprintf(env.Stderr, "Wrote %s: give it to the servers only, as cluster_secret_file. The clients' auto_config.ca_pin is:\n", file)
	_, err = fmt.Fprint(env.Stdout, pin)
	return err
}

func secretReader(name, summary string, show func(text string) (string, error)) command.Command {
	return command.Command{
		Name: name, Args: "[FILE]", Summary: summary, Help: secretSource + " It needs no agent.",
		Setup: func(*flag.FlagSet) command.Action {
			return func(_ context.Context, env *command.Env, args []string) error {
				if err := command.WantArgs(args, 0, 1); err != nil {
					return err
				}
				text, err := readSecret(env, args)
				if err == nil {
					text, err = show(text)
				}
				if err == nil {
					_, err = fmt.Fprint(env.Stdout, text)
				}
				return err
			}
		},
	}
}

func readSecret(env *command.Env, args []string) (string, error) {
	if text := env.Getenv(config.ClusterSecretVariable); text != "" && len(args) == 0 {
		return text, nil
	}
	file := append(args, defaultSecretFile)[0]
	if file == "-" {
		return textenc.Read(env.Stdin, "standard input", maxSecretFile)
	}
	text, err := textenc.ReadFile(file, maxSecretFile)
	// The name is left out: someone may have typed the secret in its place.
	if errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("there is no such file; name one, or - for standard input, or set %s", config.ClusterSecretVariable)
	}
	return text, err
}

func fromSecret(show func(clustersecret.Set) (string, error)) func(string) (string, error) {
	return func(text string) (string, error) {
		set, err := clustersecret.Parse(clustersecret.Split(text))
		if err != nil {
			return "", fmt.Errorf("the input %w", err)
		}
		return show(set)
	}
}

func caCertificates(set clustersecret.Set) (text string, _ error) {
	for _, s := range set {
		ca, _, err := s.CA()
		if err != nil {
			return "", err
		}
		text += ca.Cert
	}
	return text, nil
}

// printPins gives a line for each secret or certificate.
func printPins(text string) (pins string, _ error) {
	certs, err := pki.ParseCertificates(text)
	if errors.Is(err, pki.ErrNoCertificate) {
		if text, err = fromSecret(caCertificates)(text); err == nil {
			certs, err = pki.ParseCertificates(text)
		}
	}
	for _, c := range certs {
		if !c.IsCA {
			return "", fmt.Errorf("the certificate of %q is not a CA's; give the CA's own", c.Subject.CommonName)
		}
		pins += pki.PinOf(c) + "\n"
	}
	return pins, err
}
