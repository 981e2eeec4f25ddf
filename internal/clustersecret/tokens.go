package clustersecret

import (
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"strings"

	"example.com/muster/internal/model"
)

// The derived tokens are stored nowhere, so no snapshot holds them, and they end with their secret.
const (
	managementAccessor = "00000000-0000-0000-0000-0000000000a1"
	dnsAccessor        = "00000000-0000-0000-0000-0000000000a2"
	serverAccessor     = "00000000-0000-0000-0000-0000000000a3"

	serverTokenPrefix = "muster-server-"
)

func (s Secret) uuid(purpose string) string {
	b := s.derive(purpose)
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:16])
}

// ManagementToken may do everything.
func (s Secret) ManagementToken() string { return s.uuid("management token") }

// DNSToken may read nodes, services and prepared queries.
func (s Secret) DNSToken() string { return s.uuid("dns token") }

// ServerToken is a server's agent token.
func (s Secret) ServerToken(node string) string {
	return serverTokenPrefix + base64.RawURLEncoding.EncodeToString([]byte(node)) + "." + s.uuid("server token "+node)
}

// Tokens returns a function that finds the derived token with a secret ID, or nil.
func (set Set) Tokens(datacenter string) func(secretID string) *model.ACLToken {
	var fixed []*model.ACLToken
	for _, s := range set {
		management := &model.ACLToken{AccessorID: managementAccessor, SecretID: s.ManagementToken(), Description: "Management token of the cluster secret"}
		management.Policies = []model.ACLLink{{ID: model.ACLManagementPolicyID}}
		dns := &model.ACLToken{AccessorID: dnsAccessor, SecretID: s.DNSToken(), Description: "DNS token of the cluster secret"}
		dns.TemplatedPolicies = []model.ACLTemplatedPolicy{{TemplateName: model.ACLTemplateDNS}}
		fixed = append(fixed, management, dns)
	}
	return func(secretID string) *model.ACLToken {
		for _, t := range fixed {
			if same(t.SecretID, secretID) {
				return t
			}
		}
		return set.serverToken(secretID, datacenter)
	}
}

func (set Set) serverToken(secretID, datacenter string) *model.ACLToken {
	rest, ok := strings.CutPrefix(secretID, serverTokenPrefix)
	if !ok {
		return nil
	}
	encoded, _, _ := strings.Cut(rest, ".")
	node, _ := base64.RawURLEncoding.DecodeString(encoded) // what does not decode does not match below
	for _, s := range set {
		if same(s.ServerToken(string(node)), secretID) {
			t := &model.ACLToken{AccessorID: serverAccessor, SecretID: secretID, Description: "Agent token of a server, from the cluster secret", Local: true}
			t.NodeIdentities = []model.ACLNodeIdentity{{NodeName: string(node), Datacenter: datacenter}}
			return t
		}
	}
	return nil
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
