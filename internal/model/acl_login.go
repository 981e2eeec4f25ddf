package model

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// The types of auth method.
const (
	ACLAuthJWT        = "jwt"
	ACLAuthKubernetes = "kubernetes"
	ACLAuthAWS        = "aws-iam"
)

// What a binding rule can give.
const (
	ACLBindService  = "service"
	ACLBindNode     = "node"
	ACLBindRole     = "role"
	ACLBindPolicy   = "policy"
	ACLBindTemplate = "templated-policy"
	// ACLBindJoin lets an agent join under a node name. A login ignores it.
	ACLBindJoin = "join"
)

// ACLAuthMethod says whose word is taken for who a caller is.
type ACLAuthMethod struct {
	Name        string `since:"2" codec:",omitempty"`
	Type        string `since:"2" codec:",omitempty"`
	DisplayName string `json:",omitempty" since:"2" codec:",omitempty"`
	Description string `json:",omitempty" since:"2" codec:",omitempty"`
	// MaxTokenTTL is zero for tokens that never expire.
	MaxTokenTTL Duration `json:",omitempty" since:"2" codec:",omitempty"`
	// TokenLocality is "global", or else "local" or empty.
	TokenLocality string `json:",omitempty" since:"2" codec:",omitempty"`
	// Config is left out of lists.
	Config ACLAuthConfig `json:",omitempty" since:"2" codec:",omitempty"`
	// ReviewerTokenFile replaces a kubernetes method's ServiceAccountJWT. It never travels, or a caller could
	// have a server's files sent to a host of their choice.
	ReviewerTokenFile string `json:"-" codec:"-"`
	RaftIndex         `since:"2" codec:",omitempty"`
}

// ACLBindingRule gives something to those of a method's identities that its selector matches.
type ACLBindingRule struct {
	ID          string               `since:"2" codec:",omitempty"`
	Description string               `since:"2" codec:",omitempty"`
	AuthMethod  string               `since:"2" codec:",omitempty"`
	Selector    string               `since:"2" codec:",omitempty"`
	BindType    string               `since:"2" codec:",omitempty"`
	BindName    string               `since:"2" codec:",omitempty"`
	BindVars    ACLTemplateVariables `json:",omitzero" since:"2" codec:",omitempty"`
	RaftIndex   `since:"2" codec:",omitempty"`
}

// ACLAuthConfig is the text of a JSON object. It is kept as it was written, since tools compare what they read back.
type ACLAuthConfig string

// ACLJWTConfig configures a method of the type jwt.
type ACLJWTConfig struct {
	JWTValidationPubKeys []string          `json:",omitempty"`
	JWKSURL              string            `json:",omitempty"`
	JWKSCACert           string            `json:",omitempty"`
	OIDCDiscoveryURL     string            `json:",omitempty"`
	OIDCDiscoveryCACert  string            `json:",omitempty"`
	JWTSupportedAlgs     []string          `json:",omitempty"`
	BoundIssuer          string            `json:",omitempty"`
	BoundAudiences       []string          `json:",omitempty"`
	ClaimMappings        map[string]string `json:",omitempty"`
	ListClaimMappings    map[string]string `json:",omitempty"`
	ExpirationLeeway     Duration          `json:",omitempty"`
	NotBeforeLeeway      Duration          `json:",omitempty"`
	ClockSkewLeeway      Duration          `json:",omitempty"`
}

// ACLKubernetesConfig configures a method of the type kubernetes.
type ACLKubernetesConfig struct {
	Host              string   `json:",omitempty"`
	CACert            string   `json:",omitempty"`
	ServiceAccountJWT string   `json:",omitempty"`
	Audiences         []string `json:",omitempty"`
}

// ACLAWSConfig configures a method of the type aws-iam.
type ACLAWSConfig struct {
	BoundIAMPrincipalARNs  []string `json:",omitempty"`
	EnableIAMEntityDetails bool     `json:",omitempty"`
	IAMEntityTags          []string `json:",omitempty"`
	ServerIDHeaderValue    string   `json:",omitempty"`
	MaxRetries             int      `json:",omitempty"`
	STSEndpoint            string   `json:",omitempty"`
	IAMEndpoint            string   `json:",omitempty"`
	AllowedSTSHeaderValues []string `json:",omitempty"`
	// STSRegion has no effect: the caller's signature fixes the region.
	STSRegion string `json:",omitempty"`
}

// NewACLAuthConfig returns the text of a config.
func NewACLAuthConfig[T ACLJWTConfig | ACLKubernetesConfig | ACLAWSConfig](c T) ACLAuthConfig {
	data, _ := json.Marshal(c) // these types always encode
	return ACLAuthConfig(data)
}

// JWT reads c, ignoring case and underscores in its keys.
func (c ACLAuthConfig) JWT() (out ACLJWTConfig, err error) {
	err = c.decode(&out)
	return out, err
}

// Kubernetes is JWT for that type.
func (c ACLAuthConfig) Kubernetes() (out ACLKubernetesConfig, err error) {
	err = c.decode(&out)
	return out, err
}

// AWS is JWT for that type.
func (c ACLAuthConfig) AWS() (out ACLAWSConfig, err error) {
	err = c.decode(&out)
	return out, err
}

func (c ACLAuthConfig) decode(v any) error {
	err := looseKeys{}.decode([]byte(cmp.Or(c, "{}")), v)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("in Config, %s must be of type %s, not %s", wrong.Field, wrong.Type, wrong.Value)
	}
	if err != nil {
		return fmt.Errorf("in Config, %.200s", strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}

// MarshalJSON writes the object itself.
func (c ACLAuthConfig) MarshalJSON() ([]byte, error) { return []byte(cmp.Or(c, "{}")), nil }

// UnmarshalJSON keeps an object's text.
func (c *ACLAuthConfig) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var text bytes.Buffer
	if err := json.Compact(&text, data); err != nil || text.Bytes()[0] != '{' {
		return errors.New("the Config must be a JSON object")
	}
	*c = ACLAuthConfig(text.String())
	return nil
}
