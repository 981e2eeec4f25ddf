package agent

import (
	"fmt"
	"strings"
	"time"

	"example.com/muster/agent/config"
	"example.com/muster/internal/backup"
	"example.com/muster/internal/checklist"
	"example.com/muster/internal/model"
	"example.com/muster/internal/safetext"
	"example.com/muster/server"
)

// backupSettings returns nil if there is no target.
func backupSettings(c config.Backup) (*server.BackupSettings, error) {
	if c.Target == "" {
		return nil, nil
	}
	at, err := backup.Parse(c.Target)
	if err != nil {
		return nil, fmt.Errorf("backup.target %w", err)
	}
	s := &server.BackupSettings{
		Target: at.String(), Interval: c.Interval, Retain: c.Retain, RestoreWhenEmpty: c.RestoreWhenEmpty, Timeout: c.ClaimTimeout,
		Store: backup.Open(at, backup.S3Options{
			Region: c.S3Region, Endpoint: c.S3Endpoint, PathStyle: c.S3ForcePathStyle, ServerSideEncryption: c.S3ServerSideEncryption, KMSKeyID: c.S3KMSKeyID,
		}),
	}
	if len(c.Keys) > 0 {
		if s.Keys, err = backup.ParseKeys(string(c.Keys)); err != nil {
			return nil, fmt.Errorf("backup.encryption_key_file %w", err)
		}
	}
	return s, nil
}

func backupAge(s model.BackupStatus) time.Duration { return time.Duration(s.AgeSeconds) * time.Second }

// backupSection is a server's, in `agent info`.
func (a *Agent) backupSection() map[string]string {
	s := a.server.BackupStatus()
	section := map[string]string{"state": string(s.State)}
	if s.Enabled {
		section["target"] = s.Target
	}
	if s.Last != nil {
		section["age"], section["last"] = backupAge(s).String(), s.Last.Name
	}
	if f := s.Failure; f != nil {
		section["failure"] = fmt.Sprintf("%s: %s; %s", f.Reason, f.Detail, f.Hint)
	}
	if r := s.Restored; r != nil {
		if section["restored_from"] = r.Archive; len(r.Skipped) > 0 {
			section["skipped"] = strings.Join(r.Skipped, "; ")
		}
	}
	for key, value := range section {
		section[key] = safetext.OneLine(value)
	}
	return section
}

// backupChecks gives the last backup's age. The doctor shows a failure among the servers' troubles.
func (a *Agent) backupChecks() []checklist.Check {
	if a.server == nil || a.config.Backup.Target == "" {
		return nil
	}
	s := a.server.BackupStatus()
	check := checklist.Check{Name: "backup", Status: checklist.OK, Detail: fmt.Sprintf("%s has no archive of this cluster yet", s.Target)}
	if s.Last != nil {
		check.Detail = fmt.Sprintf("%s held the cluster's state %v ago, in %s", s.Target, backupAge(s), safetext.OneLine(s.Last.Name))
	}
	if s.Failure != nil || backupAge(s) > 3*a.config.Backup.Interval+time.Minute {
		check.Status, check.Fix = checklist.Warning, "backups need a leader that reaches the target; 'agent info' says what is in the way"
	}
	return []checklist.Check{check}
}

func (a *Agent) declareBackupMetrics() {
	if a.config.Backup.Target == "" {
		return
	}
	declare := func(name, help string, read func(model.BackupStatus) float64) {
		a.metrics.Gauge("backup."+name, help, func() float64 { return read(a.server.BackupStatus()) })
	}
	declare("age_seconds", "Time since the backup target was last known to hold the cluster's state.", func(s model.BackupStatus) float64 { return float64(s.AgeSeconds) })
	declare("interval_seconds", "The configured time between backups.", func(s model.BackupStatus) float64 { return s.IntervalSeconds })
	declare("failing", "1 while backups fail, or the target belongs to another cluster.", func(s model.BackupStatus) float64 { return gauge(s.Failure != nil) })
	declare("size_bytes", "Size of the newest archive.", func(s model.BackupStatus) float64 {
		if s.Last == nil {
			return 0
		}
		return float64(s.Last.Size)
	})
}
