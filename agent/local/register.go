package local

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"example.com/muster/internal/model"
)

// The kinds of error that are the caller's doing. Test for them with errors.Is.
var (
	ErrInvalid  = errors.New("invalid definition")
	ErrNotFound = errors.New("not registered")
	// ErrScriptsDisabled is the refusal of a script check that the config forbids.
	ErrScriptsDisabled = errors.New("script checks are disabled")
)

// callerError has the text of Consul's API, which has no room for a prefix.
type callerError struct {
	kind error
	text string
}

func (e *callerError) Error() string { return e.text }
func (e *callerError) Unwrap() error { return e.kind }

func refuse(kind error, format string, args ...any) error {
	return &callerError{kind, fmt.Sprintf(format, args...)}
}

// Permit says whether the caller may write the service of the given name or,
// for "", the node. It is asked about every entry that a change would add,
// replace or remove, while nothing else can change them, and must not block.
type Permit func(service string) error

// AddService registers a service and its checks, or replaces those with the
// same IDs. With replaceChecks, the service's other checks are removed, though
// maintenance mode stays. The registration is on disk when it returns, and the
// State keeps def's maps and slices.
func (s *State) AddService(def *model.ServiceDefinition, replaceChecks bool, permit Permit) error {
	if err := validateService(def); err != nil {
		return err
	}
	s.edit.Lock()
	defer s.edit.Unlock()
	if err := permit(def.Name); err != nil {
		return err
	}
	ch := newChange()
	if replaceChecks {
		for id := range s.owned[def.ServiceID()] {
			if !isMaintenance(id) {
				ch.checks[id] = nil
			}
		}
	}
	ch.addService(def, false)
	return s.submit(ch, permit)
}

func validateService(def *model.ServiceDefinition) error {
	if err := def.Validate(); err != nil {
		return refuse(ErrInvalid, "%v", err)
	}
	if def.ServiceID() == model.ConsulServiceID {
		return refuse(ErrInvalid, "Invalid service ID %q: the servers are registered under it; choose another ID", model.ConsulServiceID)
	}
	return nil
}

// RemoveService deregisters a service with its checks. One from the config
// comes back with the next reload or start.
func (s *State) RemoveService(id string, permit Permit) error {
	s.edit.Lock()
	defer s.edit.Unlock()
	if s.services[id] == nil {
		return refuse(ErrNotFound, "Unknown service ID %q. Ensure that the service ID is passed, not the service name.", id)
	}
	return s.submit(s.removal(id), permit)
}

func (s *State) removal(serviceID string) *change {
	ch := newChange()
	ch.services[serviceID] = nil
	for id := range s.owned[serviceID] {
		ch.checks[id] = nil
	}
	return ch
}

// AddCheck registers a check, or replaces the one with the same ID. A check
// that keeps its kind and its service also keeps its state.
func (s *State) AddCheck(def *model.CheckDefinition, permit Permit) error {
	if err := def.Validate(); err != nil {
		return refuse(ErrInvalid, "%v", err)
	}
	s.edit.Lock()
	defer s.edit.Unlock()
	if def.ServiceID != "" && s.services[def.ServiceID] == nil {
		return refuse(ErrNotFound, "ServiceID %q does not exist", def.ServiceID)
	}
	ch := newChange()
	ch.addCheck(def, false)
	return s.submit(ch, permit)
}

// RemoveCheck deregisters a check.
func (s *State) RemoveCheck(id string, permit Permit) error {
	s.edit.Lock()
	defer s.edit.Unlock()
	if s.checks[id] == nil {
		return refuse(ErrNotFound, "Unknown check ID %q. Ensure that the check ID is passed, not the check name.", id)
	}
	ch := newChange()
	ch.checks[id] = nil
	return s.submit(ch, permit)
}

// Maintenance asks for maintenance mode to be turned on or off.
type Maintenance struct {
	// ServiceID is empty for the whole node.
	ServiceID string
	Enable    bool
	Reason    string
	// Token syncs the change to the catalog.
	Token string
}

// SetMaintenance adds or removes the critical check that stands for maintenance mode.
func (s *State) SetMaintenance(m Maintenance, permit Permit) error {
	s.edit.Lock()
	defer s.edit.Unlock()
	def := &model.CheckDefinition{ID: model.NodeMaintCheckID, Name: "Node Maintenance Mode", ServiceID: m.ServiceID, Token: m.Token}
	what := "node"
	if m.ServiceID != "" {
		if s.services[m.ServiceID] == nil {
			return refuse(ErrNotFound, "No service registered with ID %q", m.ServiceID)
		}
		def.ID, def.Name, what = model.ServiceMaintCheckPrefix+m.ServiceID, "Service Maintenance Mode", "service"
	}
	if err := permit(s.serviceName(m.ServiceID)); err != nil {
		return err
	}
	old := s.checks[def.ID]
	if m.Enable == (old != nil) && (!m.Enable || m.Reason == "") {
		return nil
	}
	ch := newChange()
	ch.checks[def.ID] = nil
	if m.Enable {
		def.Notes = cmp.Or(m.Reason, "Maintenance mode is enabled for this "+what+", but no reason was provided. This is a default message.")
		ch.addCheck(def, false)
	}
	return s.submit(ch, permit)
}

func isMaintenance(checkID string) bool {
	return checkID == model.NodeMaintCheckID || strings.HasPrefix(checkID, model.ServiceMaintCheckPrefix)
}

func (s *State) serviceName(id string) string {
	if svc := s.services[id]; svc != nil {
		return svc.def.Name
	}
	return ""
}

// submit makes a change that came through the API. The caller holds edit.
func (s *State) submit(ch *change, permit Permit) error {
	if err := s.authorize(ch, permit); err != nil {
		return err
	}
	for _, c := range ch.checks {
		if c != nil {
			if err := s.config.allowScript(c); err != nil {
				return err
			}
		}
	}
	return s.commit(ch)
}

func (s *State) authorize(ch *change, permit Permit) error {
	owners := map[string]bool{}
	for id := range ch.services {
		if s.services[id] != nil {
			owners[s.serviceName(id)] = true
		}
	}
	for id, c := range ch.checks {
		if old := s.checks[id]; old != nil {
			owners[s.serviceName(old.def.ServiceID)] = true
		}
		if c != nil {
			owners[s.serviceAfter(ch, c.def.ServiceID).name()] = true
		}
	}
	for owner := range owners {
		if err := permit(owner); err != nil {
			return err
		}
	}
	return nil
}

// name returns "" for nil, which stands for the node.
func (svc *service) name() string {
	if svc == nil {
		return ""
	}
	return svc.def.Name
}

func (config *Config) allowScript(c *check) error {
	switch {
	case c.def.Type() != model.CheckScript || config.EnableScriptChecks:
		return nil
	case !c.fromConfig:
		return refuse(ErrScriptsDisabled, "Scripts are disabled on this agent from remote calls; to enable, configure 'enable_script_checks' to true")
	case !config.EnableLocalScriptChecks:
		return refuse(ErrScriptsDisabled, "Scripts are disabled on this agent; to enable, configure 'enable_local_script_checks' to true")
	}
	return nil
}
