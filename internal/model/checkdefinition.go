package model

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"reflect"
	"strings"
)

// The kinds of check, as HealthCheck.Type names them.
const (
	CheckHTTP        = "http"
	CheckTCP         = "tcp"
	CheckUDP         = "udp"
	CheckGRPC        = "grpc"
	CheckH2Ping      = "h2ping"
	CheckScript      = "script"
	CheckTTL         = "ttl"
	CheckAlias       = "alias"
	CheckMaintenance = "maintenance"
)

// CheckDefinition is a check as a config file or the agent API gives it.
// Exactly one of Args, HTTP, TCP, UDP, GRPC, H2Ping, TTL and the alias pair is set.
type CheckDefinition struct {
	ID        string `json:",omitempty"`
	Name      string `json:",omitempty"`
	Notes     string `json:",omitempty"`
	ServiceID string `json:",omitempty"`
	// Token is the ACL token with which the check is synced to the catalog.
	Token string `json:",omitempty"`
	// Status is the state before the first result. The default is critical.
	Status string `json:",omitempty"`

	Args             []string            `json:",omitempty"`
	HTTP             string              `json:",omitempty"`
	Header           map[string][]string `json:",omitempty"`
	Method           string              `json:",omitempty"`
	Body             string              `json:",omitempty"`
	DisableRedirects bool                `json:",omitempty"`
	TCP              string              `json:",omitempty"`
	TCPUseTLS        bool                `json:",omitempty"`
	UDP              string              `json:",omitempty"`
	GRPC             string              `json:",omitempty"`
	GRPCUseTLS       bool                `json:",omitempty"`
	H2Ping           string              `json:",omitempty"`
	// H2PingUseTLS is true when nil.
	H2PingUseTLS  *bool    `json:",omitempty"`
	TLSServerName string   `json:",omitempty"`
	TLSSkipVerify bool     `json:",omitempty"`
	TTL           Duration `json:",omitempty"`
	AliasNode     string   `json:",omitempty"`
	AliasService  string   `json:",omitempty"`

	Interval                       Duration `json:",omitempty"`
	Timeout                        Duration `json:",omitempty"`
	SuccessBeforePassing           int      `json:",omitempty"`
	FailuresBeforeWarning          int      `json:",omitempty"`
	FailuresBeforeCritical         int      `json:",omitempty"`
	DeregisterCriticalServiceAfter Duration `json:",omitempty"`
	OutputMaxSize                  int      `json:",omitempty"`
}

// UnmarshalJSON accepts keys in any case, with or without underscores.
func (c *CheckDefinition) UnmarshalJSON(data []byte) error {
	type plain CheckDefinition
	var in struct {
		plain
		tenancy
	}
	const noDocker = `use a script check such as ["docker", "exec", "CONTAINER", "COMMAND"]`
	keys := looseKeys{
		aliases: map[string]string{"checkid": "id", "scriptargs": "args"},
		absent: map[string]string{
			"dockercontainerid": noDocker,
			"shell":             noDocker,
			"osservice":         "use a script check that asks the service manager",
			"script":            "give the command as a list in Args",
		},
	}
	if err := keys.decode(data, &in); err != nil {
		return err
	}
	*c = CheckDefinition(in.plain)
	return in.check()
}

// CheckID returns the check's ID, which defaults to its name.
func (c *CheckDefinition) CheckID() string { return cmp.Or(c.ID, c.Name) }

// Type returns the kind of check, or "" if the definition names none.
func (c *CheckDefinition) Type() string {
	if kinds := c.kinds(); len(kinds) > 0 {
		return kinds[0]
	}
	return ""
}

func (c *CheckDefinition) kinds() []string {
	var kinds []string
	add := func(kind string, set bool) {
		if set {
			kinds = append(kinds, kind)
		}
	}
	add(CheckScript, len(c.Args) > 0)
	add(CheckHTTP, c.HTTP != "")
	add(CheckTCP, c.TCP != "")
	add(CheckUDP, c.UDP != "")
	add(CheckGRPC, c.GRPC != "")
	add(CheckH2Ping, c.H2Ping != "")
	add(CheckAlias, c.AliasNode != "" || c.AliasService != "")
	add(CheckTTL, c.TTL != 0)
	return kinds
}

func (c *CheckDefinition) empty() bool { return reflect.ValueOf(*c).IsZero() }

// Validate reports the first fault in a check. For a check inside a service,
// use ServiceDefinition.Validate, which fills in the name first.
//
//nolint:staticcheck // Capitalised as in Consul's API.
func (c *CheckDefinition) Validate() error {
	if c.Name == "" {
		return errors.New("Missing check name")
	}
	if c.Status != "" && !ValidStatus(c.Status) {
		return fmt.Errorf("Bad check status %q: use passing, warning or critical", c.Status)
	}
	if err := cmp.Or(c.validateKind(), c.validateNumbers(), c.validateTarget()); err != nil {
		return fmt.Errorf("Invalid check: %w", err)
	}
	return nil
}

//nolint:staticcheck // The texts begin with field names.
func (c *CheckDefinition) validateKind() error {
	id, kinds := c.CheckID(), c.kinds()
	switch {
	case id == SerfCheckID || id == NodeMaintCheckID || strings.HasPrefix(id, ServiceMaintCheckPrefix):
		return fmt.Errorf("the ID %q is reserved; choose another", id)
	case len(kinds) == 0:
		return errors.New("TTL must be > 0 for TTL checks; other checks need one of HTTP, TCP, UDP, GRPC, H2Ping, Args, AliasService or AliasNode")
	case len(kinds) > 1:
		return fmt.Errorf("a check has one kind, but this one is %s; split it", strings.Join(kinds, " and "))
	case kinds[0] == CheckTTL && c.TTL < 0:
		return errors.New("TTL must be > 0 for TTL checks")
	case kinds[0] == CheckTTL || kinds[0] == CheckAlias:
		if c.Interval != 0 {
			return fmt.Errorf("Interval cannot be set for %s checks", kinds[0])
		}
	case c.Interval <= 0:
		return errors.New("Interval must be > 0 for Script, HTTP, H2PING, TCP, UDP or gRPC checks")
	}
	return nil
}

//nolint:staticcheck // The texts begin with field names.
func (c *CheckDefinition) validateNumbers() error {
	switch {
	case c.Timeout < 0 || c.DeregisterCriticalServiceAfter < 0:
		return errors.New("Timeout and DeregisterCriticalServiceAfter cannot be negative")
	case c.OutputMaxSize < 0:
		return errors.New("OutputMaxSize cannot be negative")
	case c.SuccessBeforePassing < 0 || c.FailuresBeforeWarning < 0 || c.FailuresBeforeCritical < 0:
		return errors.New("SuccessBeforePassing, FailuresBeforeWarning and FailuresBeforeCritical cannot be negative")
	case c.FailuresBeforeWarning > c.FailuresBeforeCritical:
		return errors.New("FailuresBeforeWarning can't be higher than FailuresBeforeCritical")
	}
	return nil
}

func (c *CheckDefinition) validateTarget() error {
	switch c.Type() {
	case CheckScript:
		if c.Args[0] == "" {
			return errors.New("the first of Args must name a program")
		}
	case CheckHTTP:
		if !httpURL(c.HTTP) {
			return errors.New("HTTP must be a URL such as http://localhost:8080/health")
		}
	case CheckTCP, CheckUDP, CheckGRPC, CheckH2Ping:
		grpcAddress, _, _ := strings.Cut(c.GRPC, "/")
		address := cmp.Or(c.TCP, c.UDP, c.H2Ping, grpcAddress)
		if _, _, err := net.SplitHostPort(address); err != nil {
			return fmt.Errorf("the address of a %s check must be host:port, not %q", c.Type(), address)
		}
	}
	return nil
}

// httpURL gives no reason, since url.Parse's would repeat a password in the URL.
func httpURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Host != ""
}
