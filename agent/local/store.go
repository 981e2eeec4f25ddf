package local

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/go-hclog"

	"example.com/muster/agent/checks"
	"example.com/muster/internal/consuldata"
	"example.com/muster/internal/datadir"
	"example.com/muster/internal/model"
	"example.com/muster/internal/textenc"
)

// A service shares one file with all its checks, so that no crash can leave it
// registered without them. Each check of the node has a file to itself.
const (
	servicesDir   = "services"
	checksDir     = "checks"
	heartbeatsDir = "checks/ttl"
)

// record is the content of one file: entries that came through the API.
type record struct {
	// Service is nil for a check of the node, or of a service from the config.
	Service *model.ServiceDefinition `json:",omitempty"`
	Checks  []*model.CheckDefinition `json:",omitempty"`
}

// IDs are hashed because they may hold anything, and some disks ignore case.
func fileName(dir, id string) string {
	sum := sha256.Sum256([]byte(id))
	return path.Join(dir, hex.EncodeToString(sum[:16])+".json")
}

func serviceFile(id string) string { return fileName(servicesDir, id) }

// home returns the key of the record that holds a check.
func home(def *model.CheckDefinition) key {
	if def.ServiceID != "" {
		return key{serviceID: def.ServiceID}
	}
	return key{checkID: def.ID}
}

func (k key) file() string {
	if k.serviceID != "" {
		return serviceFile(k.serviceID)
	}
	return fileName(checksDir, k.checkID)
}

// persist writes the records that ch affects. The caller holds edit.
func (s *State) persist(ch *change) error {
	records := map[key]*record{}
	for id, svc := range ch.services {
		if old := s.services[id]; svc != nil && !svc.fromConfig || old != nil && !old.fromConfig {
			records[key{serviceID: id}] = &record{}
		}
	}
	for id, c := range ch.checks {
		for _, c := range []*check{c, s.checks[id]} {
			if c != nil && !c.fromConfig && records[home(c.def)] == nil {
				records[home(c.def)] = &record{}
			}
		}
		if c != nil && !c.fromConfig {
			r := records[home(c.def)]
			r.Checks = append(r.Checks, c.def)
		}
	}
	for k, r := range records {
		if k.serviceID != "" {
			s.completeRecord(r, k.serviceID, ch)
		}
		if err := s.store.save(k.file(), r); err != nil {
			return fmt.Errorf("cannot store the registration: %w", err)
		}
	}
	for id, c := range ch.checks {
		if old := s.checks[id]; old != nil && old.def.Type() == model.CheckTTL && !c.continues(old) {
			s.store.discard(fileName(heartbeatsDir, id))
		}
	}
	return nil
}

// completeRecord adds the service, and those of its checks that ch leaves alone.
func (s *State) completeRecord(r *record, serviceID string, ch *change) {
	if svc := s.serviceAfter(ch, serviceID); svc != nil && !svc.fromConfig {
		r.Service = svc.def
	}
	for id, c := range s.owned[serviceID] {
		if _, changed := ch.checks[id]; !changed && !c.fromConfig {
			r.Checks = append(r.Checks, c.def)
		}
	}
	slices.SortFunc(r.Checks, func(a, b *model.CheckDefinition) int { return strings.Compare(a.ID, b.ID) })
}

// store reads and writes this package's files in the data directory.
type store struct {
	dir *datadir.Dir
	log hclog.Logger
	// damaged holds the records that could not be loaded. They stay on disk
	// until their ID is registered again.
	damaged map[string]bool
}

func (st *store) save(name string, r *record) error {
	if r.Service == nil && len(r.Checks) == 0 {
		return st.dir.Remove(name)
	}
	return st.write(name, r)
}

func (st *store) write(name string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return st.dir.WriteFile(name, data)
}

func (st *store) read(name string, v any) error {
	data, err := st.dir.ReadFile(name)
	if err != nil {
		return err
	}
	text, err := textenc.Decode(data)
	if err != nil {
		return err
	}
	return json.Unmarshal([]byte(text), v)
}

func (st *store) discard(name string) {
	if err := st.dir.Remove(name); err != nil {
		st.log.Warn("cannot remove a file that is no longer needed", "error", err)
	}
}

func (st *store) list(dir string) []string {
	names, err := st.dir.List(dir)
	if err != nil {
		st.log.Error("cannot list stored registrations; register them again", "error", err)
	}
	for i, name := range names {
		names[i] = path.Join(dir, name)
	}
	return names
}

func (st *store) records() []*record {
	var all []*record
	for _, name := range slices.Concat(st.list(servicesDir), st.list(checksDir)) {
		// Release 0.1.0 moved in among a Consul client's files.
		if consuldata.IsClientFile(path.Base(name)) {
			st.log.Info("leaving a registration of Consul's alone; register it again if it is needed", "file", st.dir.Join(name))
			continue
		}
		r := new(record)
		err := st.read(name, r)
		if err == nil {
			err = r.validate(name)
		}
		if err != nil {
			st.damaged[name] = true
			st.log.Error("skipping a damaged registration; register it again, or delete the file", "file", st.dir.Join(name), "error", err)
			continue
		}
		all = append(all, r)
	}
	return all
}

func (r *record) validate(name string) error {
	// A copy under another name could never be deregistered.
	errMisplaced := errors.New("the file's name does not match its content")
	if r.Service == nil && len(r.Checks) == 0 {
		return errors.New("the file holds no service and no check")
	}
	if r.Service != nil {
		if err := validateService(r.Service); err != nil {
			return err
		}
		if serviceFile(r.Service.ID) != name {
			return errMisplaced
		}
	}
	for _, def := range r.Checks {
		if def == nil || home(def).file() != name {
			return errMisplaced
		}
		if isMaintenance(def.ID) && def.Type() == "" && def.Status == "" {
			continue
		}
		if err := def.Validate(); err != nil {
			return err
		}
	}
	return nil
}

// heartbeats loads the states of the given TTL checks and deletes all others.
func (st *store) heartbeats(ids []string) map[string]checks.Heartbeat {
	beats, wanted := map[string]checks.Heartbeat{}, map[string]bool{}
	for _, id := range ids {
		name := fileName(heartbeatsDir, id)
		var beat checks.Heartbeat
		switch err := st.read(name, &beat); {
		case errors.Is(err, fs.ErrNotExist):
		case err != nil || !model.ValidStatus(beat.Status):
			st.log.Warn("ignoring the damaged state of a TTL check", "check", id, "file", st.dir.Join(name))
		default:
			beats[id], wanted[name] = beat, true
		}
	}
	for _, name := range st.list(heartbeatsDir) {
		if !wanted[name] {
			st.discard(name)
		}
	}
	return beats
}
