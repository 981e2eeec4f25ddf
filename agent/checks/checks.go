// Package checks runs health checks. It keeps no registry: agent/local decides
// which checks exist and what becomes of their results.
//
// It is not meant for outside programs, which get it as a part of package agent.
package checks

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"example.com/muster/internal/model"
)

const (
	defaultTimeout       = 10 * time.Second
	defaultScriptTimeout = 30 * time.Second
	// A healthy UDP service may stay silent, so every run can take this long.
	defaultUDPTimeout = 2 * time.Second

	// MinInterval is the shortest pause between two runs of a check.
	MinInterval = time.Second
	// firstRunSpread keeps an agent's start from running every check in the same instant.
	firstRunSpread = 100 * time.Millisecond

	// userAgent is Consul's, because access logs and firewalls filter on it.
	userAgent = "Consul Health Check"
)

// Result is the outcome of one run of a check.
type Result struct {
	Status string
	Output string
}

func passing(format string, args ...any) Result {
	return Result{model.HealthPassing, fmt.Sprintf(format, args...)}
}

func critical(format string, args ...any) Result {
	return Result{model.HealthCritical, fmt.Sprintf(format, args...)}
}

// Options are the agent's settings that apply to every check.
type Options struct {
	// OutputMaxSize caps the output that is kept, in bytes. A check may ask for
	// less. Zero means defaultOutputMaxSize.
	OutputMaxSize int
	// TLS, if set, gives the roots and the client certificate for checks that
	// use TLS (enable_agent_tls_for_checks). It is called for every run, so
	// reloaded certificates apply, and its result is not modified.
	TLS func() *tls.Config
}

func (o Options) tlsConfig(def *model.CheckDefinition) *tls.Config {
	conf := &tls.Config{}
	// A target that is not verified could be anyone, and is not shown the agent's certificate.
	if o.TLS != nil && !def.TLSSkipVerify {
		if base := o.TLS(); base != nil {
			conf = base.Clone()
		}
	}
	conf.ServerName = def.TLSServerName
	conf.InsecureSkipVerify = def.TLSSkipVerify
	conf.NextProtos = nil
	return conf
}

// Run probes at the check's interval until ctx ends, and reports each result
// that has passed the check's thresholds. The first run starts within 100 ms.
func Run(ctx context.Context, def *model.CheckDefinition, opts Options, report func(Result)) {
	interval := max(def.Interval.Std(), MinInterval)
	gate := newThresholds(def)
	timer := time.NewTimer(rand.N(firstRunSpread))
	defer timer.Stop()
	// One shortened pause spreads the checks that started together over the interval.
	for pause := max(interval/2+rand.N(interval/2), MinInterval); ; pause = interval {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		}
		result := probeOnce(ctx, def, opts)
		if ctx.Err() != nil {
			return
		}
		if status, ok := gate.observe(result.Status); ok {
			report(Result{status, result.Output})
		}
		timer.Reset(pause)
	}
}

// probeOnce runs a valid HTTP, TCP, UDP, gRPC, H2 ping or script check once.
func probeOnce(ctx context.Context, def *model.CheckDefinition, opts Options) Result {
	var probe func(context.Context, *model.CheckDefinition, Options) Result
	timeout := defaultTimeout
	switch def.Type() {
	case model.CheckHTTP:
		probe = probeHTTP
	case model.CheckTCP:
		probe = probeTCP
	case model.CheckUDP:
		probe, timeout = probeUDP, defaultUDPTimeout
	case model.CheckGRPC:
		probe = probeGRPC
	case model.CheckH2Ping:
		probe = probeH2Ping
	case model.CheckScript:
		probe, timeout = probeScript, defaultScriptTimeout
	default:
		return critical("A check of type %q cannot be probed", def.Type())
	}
	timeout = cmp.Or(def.Timeout.Std(), timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, timeoutError(timeout))
	defer cancel()
	return probe(ctx, def, opts)
}

type timeoutError time.Duration

func (e timeoutError) Error() string { return "timed out after " + time.Duration(e).String() }

// explain replaces the many ways in which a deadline surfaces with one that names it.
func explain(ctx context.Context, err error) error {
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		<-ctx.Done() // a socket's own deadline can fire a moment before the context's
	}
	if timeout, ok := errors.AsType[timeoutError](context.Cause(ctx)); ok {
		return timeout
	}
	return err
}
