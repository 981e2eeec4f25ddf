package config

import (
	"errors"
	"io/fs"

	"example.com/muster/internal/clustersecret"
	"example.com/muster/internal/textenc"
)

// ClusterSecretVariable gives a server its cluster secret where cluster_secret_file does not.
const ClusterSecretVariable = "MUSTER_CLUSTER_SECRET"

// resolveClusterSecret comes first among the security settings: it turns on each that the operator has not set.
func (l *loader) resolveClusterSecret() {
	c := l.config
	name, at, text := "the cluster secret", place(ClusterSecretVariable, 0), l.options.Getenv(ClusterSecretVariable)
	if l.closed = text != "" || l.secretFile != ""; !l.closed {
		return
	}
	if l.secretFile != "" {
		name, at = "cluster_secret_file", l.given["cluster_secret_file"]
	}
	if !c.Server {
		l.errorf(at, "%s is for servers only, since it is the whole cluster; take it off this machine, and use auto_config with ca_pin", name)
		return
	}
	l.closeByDefault()
	if l.secretFile != "" {
		if l.offline {
			return
		}
		var err error
		if text, err = textenc.ReadFile(l.secretFile, maxKeyFileSize); err != nil {
			// The path is left out, in case it is the secret itself.
			if e, ok := errors.AsType[*fs.PathError](err); ok {
				err = e.Err
			}
			l.errorf(at, "%s cannot be read: %v; it must name a file, and %s takes the secret itself", name, err, ClusterSecretVariable)
			return
		}
	}
	c.ClusterSecrets = clustersecret.Split(text)
	if _, err := clustersecret.Parse(c.ClusterSecrets); err != nil {
		l.errorf(at, "%s %v", name, err)
	}
}

func (l *loader) closeByDefault() {
	c := l.config
	turnOn := func(setting *bool, key string) {
		if !l.isGiven(key) {
			*setting = true
		} else if !*setting {
			l.caution(key, "is false, so the cluster secret does not close the cluster fully")
		}
	}
	turnOn(&c.ACL.Enabled, "acl.enabled")
	if !l.isGiven("acl.default_policy") && c.ACL.Enabled {
		c.ACL.DefaultPolicy = "deny"
	}
	a := &c.AutoConfig.Authorization
	a.Enabled = a.Enabled || !l.isGiven("auto_config.authorization.enabled")
	a.ShareDNSToken = a.ShareDNSToken || (!l.isGiven("auto_config.authorization.share_dns_token") && !l.isGiven("acl.tokens.dns"))
}

// closeTLS is closeByDefault for the server port, once it has inherited tls.defaults.
func (l *loader) closeTLS(rpc *TLSProtocol) {
	for setting, on := range map[string]*bool{
		"verify_incoming": &rpc.VerifyIncoming, "verify_outgoing": &rpc.VerifyOutgoing, "verify_server_hostname": &rpc.VerifyServerHostname,
	} {
		if key := l.tlsKey("internal_rpc", setting); !l.isGiven(key) {
			*on = true
		} else if !*on {
			l.caution(key, "is false, so the cluster secret does not close the server port")
		}
	}
}
