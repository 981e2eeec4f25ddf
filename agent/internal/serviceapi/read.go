package serviceapi

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"time"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/model"
)

// recheckToken is how often a waiting request looks whether its token was revoked.
const recheckToken = 500 * time.Millisecond

// agentService is a service as the agent's routes give it.
type agentService struct {
	Kind              string `json:",omitempty"`
	ID                string
	Service           string
	Tags              []string
	Meta              map[string]string
	Port              int
	Address           string
	SocketPath        string                          `json:",omitempty"`
	TaggedAddresses   map[string]model.ServiceAddress `json:",omitempty"`
	Weights           model.Weights
	EnableTagOverride bool
	ContentHash       string `json:",omitempty" bexpr:"-"`
}

func present(svc *model.NodeService) *agentService {
	meta := svc.Meta
	if meta == nil {
		meta = map[string]string{}
	}
	return &agentService{
		ID:                svc.ID,
		Service:           svc.Service,
		Tags:              svc.Tags,
		Meta:              meta,
		Port:              svc.Port,
		Address:           svc.Address,
		SocketPath:        svc.SocketPath,
		TaggedAddresses:   svc.TaggedAddresses,
		Weights:           *svc.Weights,
		EnableTagOverride: svc.EnableTagOverride,
	}
}

func (a api) services(c *httpapi.Call, who caller) error {
	all := map[string]*agentService{}
	for id, svc := range a.state.Services() {
		all[id] = present(svc)
	}
	return sendMatching(c, all, func(svc *agentService) bool { return who.sees(svc.Service) })
}

func (a api) checks(c *httpapi.Call, who caller) error {
	return sendMatching(c, a.state.Checks(), func(check *model.HealthCheck) bool { return who.sees(check.ServiceName) })
}

// sendMatching sends the entries that the caller may see and that pass ?filter=.
func sendMatching[T any](c *httpapi.Call, all map[string]*T, visible func(*T) bool) error {
	match, err := httpapi.Filter[*T](c)
	if err != nil {
		return err
	}
	for id, entry := range all {
		// Visibility comes first, or the header would tell whether a hidden entry matches.
		if !visible(entry) {
			delete(all, id)
			if c.Token != "" {
				c.Writer.Header().Set("X-Consul-Results-Filtered-By-ACLs", "true")
			}
		} else if !match.Match(entry) {
			delete(all, id)
		}
	}
	return httpapi.SendJSON(c, all)
}

// service blocks while the service's content hash equals ?hash=.
func (a api) service(c *httpapi.Call, who caller) error {
	if c.Rest == "" {
		return httpapi.BadRequest("Missing service ID")
	}
	wait, err := c.Duration("wait")
	if err != nil {
		return err
	}
	deadline := time.Now().Add(c.BoundWait(wait))
	for {
		svc, changed := a.state.Service(c.Rest)
		if svc == nil {
			return httpapi.Errorf(http.StatusNotFound, "unknown service ID: %s", c.Rest)
		}
		if err := who.mayRead(svc.Service); err != nil {
			return err
		}
		reply := present(svc)
		content, err := json.Marshal(reply)
		if err != nil {
			return err
		}
		sum := sha256.Sum256(content)
		reply.ContentHash = hex.EncodeToString(sum[:8])
		left := time.Until(deadline)
		if reply.ContentHash != c.Query.Get("hash") || left <= 0 {
			c.Writer.Header().Set("X-Consul-ContentHash", reply.ContentHash)
			return httpapi.SendJSON(c, reply)
		}
		select {
		case <-c.Context().Done():
			return c.Context().Err()
		case <-changed:
		case <-time.After(min(left, recheckToken)):
		}
		if who.authz, err = c.Authorizer(); err != nil {
			return err
		}
	}
}
