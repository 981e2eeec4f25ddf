package config

import (
	"reflect"
	"time"

	"example.com/muster/internal/backup"
)

const minClaimTimeout, maxClaimTimeout = time.Second, time.Hour

// Backup says where the servers keep their backups. They keep none if Target is empty.
type Backup struct {
	// Target is s3://BUCKET/PREFIX, or an absolute path.
	Target   string        `key:"target"`
	Interval time.Duration `key:"interval"`
	// Retain is 0 to keep every archive.
	Retain           int           `key:"retain"`
	RestoreWhenEmpty bool          `key:"restore_when_empty"`
	ClaimTimeout     time.Duration `key:"claim_timeout"`
	// Keys is the text of the key file, and empty for no encryption.
	Keys []byte `key:"encryption_key_file,secret"`

	S3Region               string `key:"s3_region"`
	S3Endpoint             string `key:"s3_endpoint"`
	S3ForcePathStyle       bool   `key:"s3_force_path_style"`
	S3ServerSideEncryption string `key:"s3_server_side_encryption"`
	S3KMSKeyID             string `key:"s3_kms_key_id"`
}

func defaultBackup() Backup {
	return Backup{Interval: 5 * time.Minute, Retain: 48, ClaimTimeout: 40 * time.Second}
}

func (l *loader) backupKeys() map[string]reader {
	b := &l.config.Backup
	return map[string]reader{
		"backup.target":              path(&b.Target),
		"backup.interval":            interval(&b.Interval),
		"backup.retain":              atLeast(&b.Retain, 0),
		"backup.restore_when_empty":  boolean(&b.RestoreWhenEmpty),
		"backup.claim_timeout":       interval(&b.ClaimTimeout),
		"backup.encryption_key_file": path(&l.backupKeyFile),

		"backup.s3_region":                 text(&b.S3Region),
		"backup.s3_endpoint":               text(&b.S3Endpoint),
		"backup.s3_force_path_style":       boolean(&b.S3ForcePathStyle),
		"backup.s3_server_side_encryption": text(&b.S3ServerSideEncryption),
		"backup.s3_kms_key_id":             text(&b.S3KMSKeyID),
	}
}

func (l *loader) resolveBackup() {
	c, b := l.config, &l.config.Backup
	if b.Target == "" {
		// An unset variable in a template must not pass for a wish to start empty.
		if b.RestoreWhenEmpty {
			l.reject("backup.restore_when_empty", "needs backup.target")
		} else if !reflect.DeepEqual(*b, defaultBackup()) || l.backupKeyFile != "" {
			l.caution("backup.target", "is not set, so no backups are saved")
		}
		return
	}
	if !c.Server {
		l.caution("backup.target", "is ignored: only servers save backups")
		*b = defaultBackup()
		return
	}
	if at, err := backup.Parse(b.Target); err != nil {
		l.reject("backup.target", "%v", err)
	} else {
		b.Target = at.String()
	}
	s3 := backup.S3Options{Region: b.S3Region, Endpoint: b.S3Endpoint, ServerSideEncryption: b.S3ServerSideEncryption, KMSKeyID: b.S3KMSKeyID}
	if option, err := s3.Check(); err != nil {
		l.reject("backup.s3_"+option, "%v", err)
	} else if b.S3ServerSideEncryption != "" && !backup.IsRemote(b.Target) {
		l.reject("backup.s3_server_side_encryption", "does nothing for a directory; use backup.encryption_key_file")
	}
	if b.Interval < time.Second {
		l.reject("backup.interval", "must be at least 1s")
	}
	if b.ClaimTimeout < minClaimTimeout || b.ClaimTimeout > maxClaimTimeout {
		l.reject("backup.claim_timeout", "must be from 1s to 1h")
	}
	if b.RestoreWhenEmpty && c.ClusterID != "" {
		l.caution("backup.restore_when_empty", "does nothing while cluster_id is set, which forbids founding a cluster")
	}
	l.resolveBackupKeys()
}

func (l *loader) resolveBackupKeys() {
	name, at, keys := "the backup key", place(backup.KeyVariable, 0), l.options.Getenv(backup.KeyVariable)
	switch {
	case l.backupKeyFile == "" && keys == "", l.backupKeyFile != "" && l.offline:
		return
	case l.backupKeyFile != "":
		var err error
		name, at = "backup.encryption_key_file", l.given["backup.encryption_key_file"]
		if keys, err = backup.ReadKeyFile(l.backupKeyFile); err != nil {
			l.errorf(at, "%s cannot be read: %v", name, err)
			return
		}
	}
	if _, err := backup.ParseKeys(keys); err != nil {
		l.errorf(at, "%s %v", name, err)
	}
	l.config.Backup.Keys = []byte(keys)
}
