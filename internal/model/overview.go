package model

// ServiceSummary counts a service's instances, each by the worst of its own checks and its node's.
// An instance with no check at all is passing, as it is to DNS.
type ServiceSummary struct {
	// Name is the first of the spellings in use, which differ only in letter case. OtherNames has the rest.
	Name       string
	OtherNames []string `json:",omitempty"`
	Tags       []string
	Instances  int
	Passing    int
	Warning    int
	Critical   int
}

// Lock is a key that a session holds.
type Lock struct {
	Key     string
	Session string
	// SessionName and Node are empty for a caller who may not read the session.
	SessionName string `json:",omitempty"`
	Node        string `json:",omitempty"`
}

// ACLExplanation says what a token may do, and by which rules.
type ACLExplanation struct {
	// Allowed has the levels that the token has on the name, of "read", "list" and "write".
	Allowed []string
	// WriteTree says whether it may write every name that starts with this one, as deleting a folder requires.
	WriteTree bool
	// Rules has those that match the name. The first decides; with none, DefaultPolicy does.
	Rules []ACLRule
	// MoreRules counts those that were left off the end.
	MoreRules     int `json:",omitempty"`
	DefaultPolicy string
}

// ACLRule is one rule, and how a token comes to have it.
type ACLRule struct {
	Resource string
	Name     string
	Prefix   bool
	Level    string
	ACLRuleSource
}

// ACLRuleSource is a policy or an identity, which a token holds by itself or through Role.
type ACLRuleSource struct {
	// Policy is empty for the policy of a role, if the caller may not read roles.
	Policy   ACLLink `json:",omitzero"`
	Identity string  `json:",omitempty"`
	Role     ACLLink `json:",omitzero"`
}

// ACLRulesVerdict says whether a policy could have some rules. Error names the line.
type ACLRulesVerdict struct {
	Valid bool
	Error string `json:",omitempty"`
}
