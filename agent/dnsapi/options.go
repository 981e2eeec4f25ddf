// Package dnsapi answers DNS questions from the catalog, and passes the others to recursors.
//
// It is not meant for outside programs, which get it as a part of package agent.
package dnsapi

import (
	"cmp"
	"math"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/miekg/dns"

	"example.com/muster/agent/internal/telemetry"
	"example.com/muster/internal/rpc"
)

// Options configure a Server. RPC and Datacenter are required.
type Options struct {
	// Listeners are closed when Run returns.
	Listeners []Listener
	RPC       rpc.Caller
	// Datacenter and Node are the agent's own.
	Datacenter string
	Node       string
	// Token returns the token for look-ups. It is called for each question.
	Token             func() string
	TranslateWANAddrs bool
	Logger            hclog.Logger
	Metrics           *telemetry.Registry

	// The rest are the config keys of the same names.
	Domain          string
	AltDomain       string
	Recursors       []string // host:port
	RecursorTimeout time.Duration
	AllowStale      bool
	MaxStale        time.Duration // 0 for no limit
	NodeTTL         time.Duration
	// ServiceTTL is keyed by service name, or by a prefix followed by "*".
	ServiceTTL         map[string]time.Duration
	EnableTruncate     bool
	OnlyPassing        bool
	UDPAnswerLimit     int // 0 for no limit
	ARecordLimit       int // 0 for no limit
	DisableCompression bool
	NodeMetaTXT        bool
	SOA                SOA
}

// SOA holds the timers of the zone's SOA record, in seconds.
type SOA struct {
	Refresh uint32
	Retry   uint32
	Expire  uint32
	MinTTL  uint32
}

func (o Options) withDefaults() Options {
	if o.Token == nil {
		o.Token = func() string { return "" }
	}
	if o.Logger == nil {
		o.Logger = hclog.NewNullLogger()
	}
	o.Domain = dns.CanonicalName(cmp.Or(o.Domain, "consul"))
	if o.AltDomain != "" {
		o.AltDomain = dns.CanonicalName(o.AltDomain)
	}
	o.RecursorTimeout = cmp.Or(o.RecursorTimeout, 2*time.Second)
	return o
}

// shape is the settings that records are built by. Records of another shape are never used.
type shape struct {
	onlyPassing, translateWAN, metaTXT bool
	// zoneLength is that of the longer zone.
	zoneLength int
}

func (o *Options) shape() shape {
	return shape{o.OnlyPassing, o.TranslateWANAddrs, o.NodeMetaTXT, max(len(o.Domain), len(o.AltDomain))}
}

// serviceTTL takes the exact name if it is listed, and otherwise the longest matching prefix.
func (o *Options) serviceTTL(service string) time.Duration {
	var ttl time.Duration
	longest := -1
	service = strings.ToLower(service)
	for pattern, d := range o.ServiceTTL {
		prefix, wild := strings.CutSuffix(strings.ToLower(pattern), "*")
		switch {
		case !wild && prefix == service:
			return d
		case wild && len(prefix) > longest && strings.HasPrefix(service, prefix):
			ttl, longest = d, len(prefix)
		}
	}
	return ttl
}

func seconds(d time.Duration) uint32 { return uint32(min(max(d/time.Second, 0), math.MaxInt32)) }
