package agent

import "example.com/muster/internal/checklist"

type (
	// Report is what Examine found.
	Report = checklist.Report
	// ReportCheck is one observation in a Report.
	ReportCheck = checklist.Check
	// ReportStatus is the outcome of a ReportCheck.
	ReportStatus = checklist.Status
)

// The outcomes. Only ReportFailed counts as a problem.
const (
	ReportOK         = checklist.OK
	ReportWarning    = checklist.Warning
	ReportFailed     = checklist.Failed
	ReportNotChecked = checklist.NotChecked
)
