// Package bare does the least that can answer the benchmark's requests, in one process: net/http over ready replies,
// a UDP echo, and upstream's raft. It shows what the machine allows.
package bare

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/model"
)

// entry is one version of a reply. replaced is closed when there is a newer.
type entry struct {
	reply    []byte
	replaced chan struct{}
}

type server struct {
	leader *raft.Raft

	mu        sync.RWMutex
	replies   map[string]*entry
	instances []model.CheckServiceNode
}

// Serve answers on the agent's usual ports of ip, with its raft logs in the working directory. It returns only an error.
func Serve(ip string) error {
	leader, err := startRaft(ip)
	if err != nil {
		return err
	}
	udp, err := net.ListenPacket("udp", ip+":8600")
	if err != nil {
		return err
	}
	for range runtime.GOMAXPROCS(0) {
		go echo(udp.(*net.UDPConn))
	}
	return http.ListenAndServe(ip+":8500", &server{leader: leader, replies: map[string]*entry{}})
}

// echo sends each question back with three A records.
func echo(conn *net.UDPConn) {
	answers := []byte(strings.Repeat("\xc0\x0c\x00\x01\x00\x01\x00\x00\x00\x00\x00\x04\x7f\x01\x00\x01", 3))
	for buf := make([]byte, 1024); ; {
		if n, from, err := conn.ReadFromUDPAddrPort(buf[:512]); err == nil && n >= 12 {
			buf[2] |= 0x80
			binary.BigEndian.PutUint16(buf[6:], 3)
			_, _ = conn.WriteToUDPAddrPort(append(buf[:n], answers...), from)
		}
	}
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	reply := []byte("true")
	if r.Method == http.MethodGet {
		e := s.get(r.URL.Path)
		if e != nil && strings.HasPrefix(r.URL.RawQuery, "index=") {
			<-e.replaced
			e = s.get(r.URL.Path)
		}
		if e == nil {
			http.NotFound(w, r)
			return
		}
		reply = e.reply
	} else if err := s.write(r); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header()["Content-Type"], w.Header()["Content-Length"] = []string{"application/json"}, []string{strconv.Itoa(len(reply))}
	_, _ = w.Write(reply)
}

func (s *server) get(path string) *entry {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.replies[path]
}

func (s *server) write(r *http.Request) error {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	applied := s.leader.Apply(append([]byte(r.URL.Path), body...), 0)
	// The put row's keys are never read.
	if err := applied.Error(); err != nil || strings.HasPrefix(r.URL.Path, "/v1/kv/write/") {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if key, ok := strings.CutPrefix(r.URL.Path, "/v1/kv/"); ok {
		return keep(s, r.URL.Path, []model.KVEntry{{Key: key, Value: body, ModifyIndex: applied.Index()}})
	}
	var q model.RegisterRequest
	if err := json.Unmarshal(body, &q); err != nil || q.Service == nil || q.Check == nil {
		return fmt.Errorf("%s is not a request of the benchmark", r.URL.Path)
	}
	if q.Check.Status == model.HealthPassing {
		s.instances = append(s.instances, model.CheckServiceNode{Node: &model.Node{Node: q.Node, Address: q.Address}, Service: q.Service, Checks: []*model.HealthCheck{q.Check}})
	}
	return keep(s, "/v1/health/service/"+q.Service.Service, s.instances)
}

func keep[T any](s *server, path string, v T) error {
	reply, err := json.Marshal(v)
	if old := s.replies[path]; old != nil {
		close(old.replaced)
	}
	s.replies[path] = &entry{reply, make(chan struct{})}
	return err
}
