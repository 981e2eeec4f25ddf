package doctor

import (
	"time"

	"example.com/muster/internal/checklist"
	"example.com/muster/internal/fault"
	"example.com/muster/internal/tlsconf"
)

// CertificateTroubles is the doctor's verdict on the certificates, for `agent info`.
func CertificateTroubles(certs []tlsconf.Certificate, now time.Time) (troubles []fault.Fault) {
	for _, c := range certificates(certs, now) {
		switch c.Status {
		case checklist.Warning:
			troubles = append(troubles, fault.Fault{Code: fault.CertificateExpiring, Detail: c.Detail, Hint: c.Fix})
		case checklist.Failed:
			troubles = append(troubles, fault.Fault{Code: fault.CertificateInvalid, Detail: c.Detail, Hint: c.Fix})
		}
	}
	return troubles
}
