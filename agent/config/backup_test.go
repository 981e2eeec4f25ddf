package config

import (
	"path/filepath"
	"testing"

	"example.com/muster/internal/backup"
)

func TestBackupSettings(t *testing.T) {
	key, _ := backup.NewKey()
	inDir(t, "good.key", key, "bad.key", canary)
	for block, want := range map[string]string{
		`restore_when_empty = true`:                                          "backup.restore_when_empty needs backup.target",
		`target = "s3://id:` + canary + `@bucket"`:                           "backup.target must name a bucket",
		`target = "gs://bucket"`:                                             "backup.target must be s3://",
		`target = "d" interval = "10ms"`:                                     "backup.interval must be at least 1s",
		`target = "d" claim_timeout = "2h"`:                                  "backup.claim_timeout must be from",
		`target = "d" retain = -1`:                                           "backup.retain must be a whole number",
		`target = "d" encryption_key_file = "bad.key"`:                       "has no age key on line 1",
		`target = "d" encryption_key_file = "AGE-SECRET-KEY-` + canary + `"`: "not a file's name",
		`target = "d" s3_server_side_encryption = "AES256"`:                  "does nothing for a directory",
		`target = "s3://bucket" s3_endpoint = "https://` + canary + `@host"`: "backup.s3_endpoint must be a URL",
		`target = "s3://bucket" s3_kms_key_id = "k"`:                         "backup.s3_kms_key_id needs",
		`target = "s3://bucket" s3_region = "evil.example/"`:                 "backup.s3_region must be a name",
	} {
		_, _, err := Load(parseFlags(t, "-server", "-hcl", "backup { "+block+" }"), testOptions())
		wantError(t, err, want)
	}

	c, warnings := mustLoadWith(t, testOptions(), "-hcl", `backup { target = "d" }`)
	wantWarning(t, warnings, "only servers save backups")
	equal(t, c.Backup, defaultBackup())
	_, warnings = mustLoadWith(t, testOptions(), "-server", "-hcl", `cluster_id = "x" backup { target = "d" restore_when_empty = true }`)
	wantWarning(t, warnings, "does nothing while cluster_id is set")
	_, warnings = mustLoadWith(t, testOptions(), "-server", "-hcl", `snapshot_agent {}`)
	wantWarning(t, warnings, "use the backup block")

	fromFile := mustLoad(t, "-server", "-hcl", `backup { target = "d" encryption_key_file = "good.key" }`)
	fromVariable, _ := mustLoadWith(t, testOptions(backup.KeyVariable, key), "-server", "-hcl", `backup { target = "d" }`)
	equal(t, fromFile.Backup, fromVariable.Backup)
	equal(t, fromFile.Redacted()["backup.encryption_key_file"], hidden)
	equal(t, string(fromFile.Backup.Keys) == key && filepath.IsAbs(fromFile.Backup.Target), true)
}
