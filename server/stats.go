package server

import (
	"fmt"
	"strconv"
	"strings"
)

// Stats returns the server's share of `agent info`: the consul section's own keys, and the raft section.
func (s *Server) Stats() (consul, raft map[string]string) {
	consul = map[string]string{
		"bootstrap": strconv.FormatBool(s.opts.LAN.Self.Expect == 1), "known_datacenters": strconv.Itoa(len(s.datacenters())),
		"leader": strconv.FormatBool(s.node.Leading()), "leader_addr": s.address(s.node.Leader()),
	}
	r := s.node.Raft()
	if r == nil {
		// Scripts read these before there is a cluster too.
		return consul, map[string]string{
			"state": "Follower", "term": "0", "num_peers": "0", "last_contact": "never", "latest_configuration": "[]",
			"last_log_index": "0", "commit_index": "0", "applied_index": "0", "id": s.node.ID(),
		}
	}
	var servers []string
	for _, server := range s.node.Servers() {
		servers = append(servers, fmt.Sprintf("{Suffrage:%s ID:%s Address:%s}", server.Suffrage, server.ID, s.address(string(server.ID))))
	}
	raft = r.Stats()
	raft["id"], raft["latest_configuration"] = s.node.ID(), "["+strings.Join(servers, " ")+"]"
	return consul, raft
}

// Leading reports whether this server is the leader.
func (s *Server) Leading() bool { return s.node.Leading() }

// Voters counts the voters, and those of them that are in reach.
func (s *Server) Voters() (all, inReach int) {
	present, missing := s.rollCall()
	return len(present) + len(missing), len(present)
}
