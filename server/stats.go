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
		"leader": strconv.FormatBool(s.replica.Leading()), "leader_addr": s.address(s.replica.Leader()),
	}
	r := s.replica.Raft()
	if r == nil {
		// Scripts read these before there is a cluster too.
		return consul, map[string]string{
			"state": "Follower", "term": "0", "num_peers": "0", "last_contact": "never", "latest_configuration": "[]",
			"last_log_index": "0", "commit_index": "0", "applied_index": "0", "id": s.replica.ID(),
		}
	}
	var servers []string
	for _, server := range s.replica.Servers() {
		servers = append(servers, fmt.Sprintf("{Suffrage:%s ID:%s Address:%s}", server.Suffrage, server.ID, s.address(string(server.ID))))
	}
	raft = r.Stats()
	raft["id"], raft["latest_configuration"] = s.replica.ID(), "["+strings.Join(servers, " ")+"]"
	raft["capability"] = strconv.Itoa(int(s.replica.Level()))
	return consul, raft
}

// Leading reports whether this server is the leader.
func (s *Server) Leading() bool { return s.replica.Leading() }

// Voters counts the voters, and those of them that are in reach.
func (s *Server) Voters() (all, inReach int) {
	present, missing := s.replica.RollCall()
	return len(present) + len(missing), len(present)
}
