package fault

// What can be wrong with one agent that is otherwise at work. Only that agent reports it.
const (
	AuditFailing        Code = "audit_failing"
	CertificateInvalid  Code = "certificate_invalid"
	CertificateExpiring Code = "certificate_expiring"
	ReloadFailed        Code = "reload_failed"
)

// AgentTroubles lists those codes. The last two are warnings.
func AgentTroubles() []Code {
	return []Code{AuditFailing, CertificateInvalid, CertificateExpiring, ReloadFailed}
}
