package local

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"time"

	"example.com/muster/agent/checks"
	"example.com/muster/internal/consuldata"
	"example.com/muster/internal/model"
)

// takenFile has the digest of each service and check that was taken from Consul's files.
const takenFile = "taken-from-consul.json"

// takeOver stores what was registered with the Consul client whose directory this is. Each record is taken once, so what
// is deregistered here stays so. It is taken again if a part is new or has changed, as when the machine went back to
// Consul for a while. A part that is missing counts for nothing: someone may be deleting Consul's files.
func (st *store) takeOver() map[string]consuldata.TTLState {
	if st.dir.Consul() == "" {
		return nil
	}
	taken := map[string]string{}
	if err := st.read(takenFile, &taken); err != nil && !errors.Is(err, fs.ErrNotExist) {
		st.log.Error("not looking at Consul's registrations; delete this file to take them all again", "file", st.dir.Join(takenFile), "error", err)
		return nil
	}
	found, now := consuldata.ReadRegistrations(st.dir.Consul()), map[string]string{}
	for _, err := range found.Skipped {
		st.log.Warn("a registration of Consul's cannot be taken over", "error", err)
	}
	maps.Copy(now, taken)
	for name, r := range consulRecords(found) {
		parts := r.digests()
		fresh := maps.Clone(parts)
		if maps.DeleteFunc(fresh, func(part, digest string) bool { return taken[part] == digest }); len(fresh) == 0 {
			continue
		}
		err := r.validate(name)
		if err == nil {
			err = st.save(name, r)
		}
		if err != nil {
			st.log.Error("a registration of Consul's cannot be taken over; register it again", "error", err)
			continue
		}
		maps.Copy(now, parts)
	}
	if !maps.Equal(now, taken) {
		st.log.Info("took over what was registered with Consul", "services", len(found.Services), "checks", len(found.Checks), "from", st.dir.Consul())
		if err := st.write(takenFile, now); err != nil {
			st.log.Warn("Consul's registrations will be taken over again at the next start", "error", err)
		}
	}
	return found.States
}

func (r *record) digests() map[string]string {
	parts := map[string]string{}
	if r.Service != nil {
		parts["service "+r.Service.ID] = digestOf(r.Service)
	}
	for _, def := range r.Checks {
		parts["check "+def.ID] = digestOf(def)
	}
	return parts
}

func digestOf[T any](def *T) string {
	data, _ := json.Marshal(def) // definitions always encode
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func consulRecords(found *consuldata.Registrations) map[string]*record {
	records := map[string]*record{}
	for id, def := range found.Services {
		records[serviceFile(id)] = &record{Service: def}
	}
	for _, id := range slices.Sorted(maps.Keys(found.Checks)) {
		def := found.Checks[id]
		name := home(def).file()
		if records[name] == nil {
			records[name] = &record{}
		}
		records[name].Checks = append(records[name].Checks, def)
	}
	return records
}

// adoptHeartbeats gives each TTL check its last update from Consul, unless it has had a later one here.
func (s *State) adoptHeartbeats(beats map[string]checks.Heartbeat, states map[string]consuldata.TTLState) {
	for id, state := range states {
		c := s.checks[id]
		if c == nil || c.def.Type() != model.CheckTTL || !model.ValidStatus(state.Status) {
			continue
		}
		if at := time.Unix(state.Expires, 0).Add(-c.def.TTL.Std()); at.After(beats[id].At) {
			beats[id] = checks.Heartbeat{Status: state.Status, Output: state.Output, At: at}
		}
	}
}
