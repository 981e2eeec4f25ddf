package model

// QueryTemplatePrefix is the only type of template: it answers every name that starts with its own.
const QueryTemplatePrefix = "name_prefix_match"

// HiddenToken stands in for a query's token before callers who may not see it.
const HiddenToken = "<hidden>"

// PreparedQuery is a stored search for the healthy instances of a service.
type PreparedQuery struct {
	ID   string
	Name string
	// Session, if set, takes the query with it when it ends.
	Session string
	// Token, if set, is used in place of the token of whoever executes the query.
	Token    string
	Template QueryTemplate
	Service  ServiceQuery
	DNS      QueryDNS
	RaftIndex
}

// QueryTemplate makes a query answer many names. Its zero value means a plain query.
type QueryTemplate struct {
	Type string
	// Regexp is matched against the name, for ${match(N)}.
	Regexp          string
	RemoveEmptyTags bool
}

// ServiceQuery says which instances a query finds.
type ServiceQuery struct {
	Service  string
	Failover QueryFailover
	// OnlyPassing also leaves out instances with a warning.
	OnlyPassing    bool
	IgnoreCheckIDs []string
	Near           string
	// Tags must all be present, except those that start with "!", which must be absent.
	Tags        []string
	NodeMeta    map[string]string
	ServiceMeta map[string]string
	// Connect asks for service-mesh instances, and is refused.
	Connect bool
}

// QueryFailover lists the datacenters to try when this one has no instance: the nearest few, then the named ones.
type QueryFailover struct {
	NearestN    int
	Datacenters []string
}

// QueryDNS holds a query's settings for DNS answers.
type QueryDNS struct {
	// TTL is a duration such as "10s", or empty.
	TTL string
}

// QueryResult is the outcome of executing a query.
type QueryResult struct {
	Service string
	Nodes   []CheckServiceNode
	DNS     QueryDNS
	// Datacenter is where Nodes are.
	Datacenter string
	// Failovers counts the other datacenters that were tried.
	Failovers int
}

// IsTemplate reports whether the query answers every name that starts with its own.
func (q *PreparedQuery) IsTemplate() bool { return q.Template.Type != "" }
