package agent

import (
	"slices"
	"time"

	"example.com/muster/agent/internal/doctor"
	"example.com/muster/agent/internal/telemetry"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/tlsconf"
)

// ownTroubles are this agent's alone. They do not keep it from being ready.
func (a *Agent) ownTroubles() []fault.Fault {
	all := doctor.CertificateTroubles(a.tls.Certificates(), time.Now())
	for _, f := range []*fault.Fault{a.audit.Load().Trouble(), a.reloads.failure.Load()} {
		if f != nil {
			all = append(all, *f)
		}
	}
	return all
}

// declareExpiry leaves out auto_encrypt, whose certificates last three days and would keep any alert firing.
func (a *Agent) declareExpiry() {
	fromFiles := func(ca bool) []tlsconf.Certificate {
		return slices.DeleteFunc(a.tls.Certificates(), func(c tlsconf.Certificate) bool { return c.File == "" || c.CA != ca })
	}
	a.metrics.Gauges("agent.tls.cert.expiry", "Seconds until the first cert_file ends.", nil, func(emit telemetry.Emit) {
		if certs := fromFiles(false); len(certs) > 0 {
			emit(time.Until(certs[0].NotAfter).Seconds())
		}
	})
	a.metrics.Gauges("agent.tls.ca.expiry", "Seconds until the next CA ends.", nil, func(emit telemetry.Emit) {
		cas := fromFiles(true)
		// An old CA may linger in a bundle after a rotation.
		for len(cas) > 1 && time.Now().After(cas[0].NotAfter) {
			cas = cas[1:]
		}
		if len(cas) > 0 {
			emit(time.Until(cas[0].NotAfter).Seconds())
		}
	})
}
