package harness

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

// Reply is an HTTP response, read to its end.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// TryHTTP sends one request on a new connection.
func (n *Node) TryHTTP(method, path, body string) (Reply, error) {
	req, err := http.NewRequest(method, "http://"+n.Addr(8500)+path, strings.NewReader(body))
	if err != nil {
		return Reply{}, err
	}
	req.Header.Set("X-Consul-Token", n.Token)
	client := http.Client{Timeout: 30 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	resp, err := client.Do(req)
	if err != nil {
		return Reply{}, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return Reply{resp.StatusCode, resp.Header, string(data)}, err
}

// HTTP sends one request that must get a reply, of any status.
func (n *Node) HTTP(method, path, body string) Reply {
	n.T.Helper()
	reply, err := n.TryHTTP(method, path, body)
	if err != nil {
		n.T.Fatal(err)
	}
	return reply
}

// Get decodes a reply that must have status 200.
func Get[R any](n *Node, path string) (R, error) {
	var out R
	reply, err := n.TryHTTP(http.MethodGet, path, "")
	if err != nil {
		return out, err
	}
	if reply.Status != http.StatusOK {
		return out, fmt.Errorf("GET %s: %d %s", path, reply.Status, reply.Body)
	}
	return out, json.Unmarshal([]byte(reply.Body), &out)
}

// API returns Consul's own Go client, pointed at the node.
func (n *Node) API() *api.Client {
	n.T.Helper()
	transport := &http.Transport{MaxIdleConnsPerHost: 64}
	n.T.Cleanup(transport.CloseIdleConnections)
	client, err := api.NewClient(&api.Config{Address: n.Addr(8500), Scheme: "http", Token: n.Token, Transport: transport})
	if err != nil {
		n.T.Fatal(err)
	}
	return client
}

// Section is one part of `agent info`.
type Section map[string]string

// TryInfo returns what `agent info` prints.
func (n *Node) TryInfo() (map[string]Section, error) {
	self, err := Get[struct{ Stats map[string]Section }](n, "/v1/agent/self")
	return self.Stats, err
}

// Info is TryInfo for a node that must answer.
func (n *Node) Info() map[string]Section {
	n.T.Helper()
	info, err := n.TryInfo()
	if err != nil {
		n.T.Fatal(err)
	}
	return info
}

// Join returns the retry_join_lan section.
func (n *Node) Join() Section {
	n.T.Helper()
	return n.WaitJoin()
}

// WaitJoin waits until retry_join_lan has each given key and value, and returns the section.
func (n *Node) WaitJoin(keysAndValues ...string) (section Section) {
	n.T.Helper()
	n.eventually(fmt.Sprint(keysAndValues), func() error {
		info, err := n.TryInfo()
		section = info["retry_join_lan"]
		for pair := range slices.Chunk(keysAndValues, 2) {
			if err == nil && section[pair[0]] != pair[1] {
				return fmt.Errorf("it has %q", section)
			}
		}
		return err
	})
	return section
}

// WaitReady waits until the node has joined and has a leader.
func (n *Node) WaitReady() {
	n.T.Helper()
	n.eventually("readiness", func() error {
		_, err := Get[struct{}](n, "/v1/agent/ready")
		return err
	})
}

// Members returns each member's status by name: 1 alive, 2 leaving, 3 left, 4 failed.
func (n *Node) Members() map[string]int {
	n.T.Helper()
	members, err := Get[[]api.AgentMember](n, "/v1/agent/members")
	if err != nil {
		n.T.Fatal(err)
	}
	statuses := map[string]int{}
	for _, m := range members {
		statuses[m.Name] = m.Status
	}
	return statuses
}

// WaitVoters waits until raft, as this node sees it, consists of exactly these servers, all voting.
func (n *Node) WaitVoters(servers ...*Node) {
	n.T.Helper()
	var want []string
	for _, s := range servers {
		want = append(want, s.Name+" "+s.Addr(8300)+" true")
	}
	slices.Sort(want)
	n.eventually(fmt.Sprint("the voters ", want), func() error {
		c, err := Get[api.RaftConfiguration](n, "/v1/operator/raft/configuration")
		var got []string
		for _, s := range c.Servers {
			got = append(got, fmt.Sprint(s.Node, " ", s.Address, " ", s.Voter))
		}
		if slices.Sort(got); err == nil && !slices.Equal(got, want) {
			return fmt.Errorf("they are %q", got)
		}
		return err
	})
}

// Put writes a key, trying again until a write is acknowledged.
func (n *Node) Put(key, value string) {
	n.T.Helper()
	n.eventually("a write of "+key, func() error {
		reply, err := n.TryHTTP(http.MethodPut, "/v1/kv/"+key, value)
		if err == nil && reply.Body != "true" {
			return fmt.Errorf("%d %s", reply.Status, reply.Body)
		}
		return err
	})
}

// Value reads a key consistently, trying again until the cluster answers. A missing key gives "".
func (n *Node) Value(key string) (value string) {
	n.T.Helper()
	n.eventually("a read of "+key, func() error {
		reply, err := n.TryHTTP(http.MethodGet, "/v1/kv/"+key+"?raw&consistent", "")
		if value = reply.Body; err == nil && reply.Status != http.StatusOK && reply.Status != http.StatusNotFound {
			return fmt.Errorf("%d %s", reply.Status, reply.Body)
		}
		return err
	})
	return value
}
