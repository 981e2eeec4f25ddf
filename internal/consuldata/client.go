package consuldata

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"example.com/muster/internal/model"
	"example.com/muster/internal/textenc"
)

const maxClientFile = 4 << 20

// Registrations are what was registered through the API of a Consul client.
type Registrations struct {
	Services map[string]*model.ServiceDefinition
	// Checks include those that stand for maintenance mode, which have no kind.
	Checks map[string]*model.CheckDefinition
	// States has the last update of TTL checks, those from config files included.
	States map[string]TTLState
	// Skipped says which files cannot be used, and why.
	Skipped []error
}

// TTLState is the last update of a TTL check.
type TTLState struct {
	CheckID, Status, Output string
	// Expires is in Unix seconds.
	Expires int64
}

type savedService struct {
	Token   string
	Service *Service
}

type savedCheck struct {
	Token string
	Check *struct{ CheckID, Name, Notes, ServiceID string }
	// ChkType has the fields of a definition, under these names as well.
	ChkType *struct {
		plainCheck
		ScriptArgs                   []string
		DockerContainerID, OSService string
	}
}

// plainCheck does not refuse unknown keys.
type plainCheck model.CheckDefinition

// ReadRegistrations reads a client's data directory.
func ReadRegistrations(dir string) *Registrations {
	r := &Registrations{Services: map[string]*model.ServiceDefinition{}, Checks: map[string]*model.CheckDefinition{}, States: map[string]TTLState{}}
	r.Skipped = slices.Concat(
		readFolder(filepath.Join(dir, "services"), r.addService),
		readFolder(filepath.Join(dir, "checks"), r.addCheck),
		readFolder(filepath.Join(dir, "checks", "state"), func(s *TTLState) error {
			r.States[s.CheckID] = *s
			return nil
		}),
	)
	return r
}

// IsClientFile reports whether Consul gives a registration's file this name: an MD5 or a SHA-256 in hex.
func IsClientFile(name string) bool {
	return (len(name) == 32 || len(name) == 64) && strings.Trim(name, "0123456789abcdef") == ""
}

func readFolder[T any](dir string, use func(*T) error) (skipped []error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return []error{err}
	}
	// An ID may have a file under both hashes. The longer name is a later release's, so it goes last and wins.
	slices.SortStableFunc(entries, func(a, b fs.DirEntry) int { return cmp.Compare(len(a.Name()), len(b.Name())) })
	for _, e := range entries {
		if e.Type().IsRegular() && IsClientFile(e.Name()) {
			if err := readFile(filepath.Join(dir, e.Name()), use); err != nil {
				skipped = append(skipped, err)
			}
		}
	}
	return skipped
}

// readFile passes over an empty file, which a crash of Consul can leave.
func readFile[T any](path string, use func(*T) error) error {
	text, err := textenc.ReadFile(path, maxClientFile)
	if err != nil || strings.TrimSpace(text) == "" {
		return err
	}
	v := new(T)
	// A JSON error could quote part of a token.
	if json.Unmarshal([]byte(text), v) != nil {
		return fmt.Errorf("%s: it is not the JSON that Consul writes", path)
	}
	if err := use(v); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func (r *Registrations) addService(saved *savedService) error {
	s := saved.Service
	switch {
	case s == nil:
		return errors.New("it holds no service")
	case s.InMesh():
		return fmt.Errorf("service %.100q belongs to the mesh, which Muster does not have", s.ID)
	}
	def := &model.ServiceDefinition{
		ID: cmp.Or(s.ID, s.Service), Name: s.Service, Tags: s.Tags, Address: s.Address, TaggedAddresses: s.TaggedAddresses, Meta: s.Meta,
		Port: s.Port, SocketPath: s.SocketPath, Weights: s.Weights, EnableTagOverride: s.EnableTagOverride, Token: saved.Token,
	}
	if err := cmp.Or(s.Check(), def.Validate()); err != nil {
		return fmt.Errorf("service %.100q: %w", def.ID, err)
	}
	r.Services[def.ID] = def
	return nil
}

// standInTTL is that of a check that stands in for one that Muster cannot run. Nothing updates it.
const standInTTL = model.Duration(time.Minute)

func (r *Registrations) addCheck(saved *savedCheck) (err error) {
	c := saved.Check
	if c == nil || c.CheckID == "" {
		return errors.New("it holds no check")
	}
	named := func(def model.CheckDefinition) *model.CheckDefinition {
		// As in Consul, a check is critical after a restart until it has a result.
		def.ID, def.Name, def.Notes, def.ServiceID, def.Token, def.Status = c.CheckID, cmp.Or(c.Name, c.CheckID), c.Notes, c.ServiceID, saved.Token, ""
		return &def
	}
	def := named(model.CheckDefinition{})
	switch kind := saved.ChkType; {
	case c.CheckID == model.NodeMaintCheckID || strings.HasPrefix(c.CheckID, model.ServiceMaintCheckPrefix):
	case kind == nil || kind.DockerContainerID != "" || kind.OSService != "":
		// Its arguments were meant for a container, and must not run on the host.
		err = errors.New("it is of a kind that Muster does not run")
	default:
		def = named(model.CheckDefinition(kind.plainCheck))
		def.Args = kind.ScriptArgs
		err = def.Validate()
	}
	if err != nil {
		// Without the check, its service would count as healthy.
		def = named(model.CheckDefinition{TTL: standInTTL})
		err = fmt.Errorf("check %.100q stays critical until it is registered again: %w", c.CheckID, err)
	}
	r.Checks[def.ID] = def
	return err
}

// ReadTokens returns the tokens that were set through a client's API, by Consul's names for them.
func ReadTokens(dir string) (tokens map[string]string, err error) {
	err = readFile(filepath.Join(dir, "acl-tokens.json"), func(saved *map[string]string) error {
		tokens = *saved
		return nil
	})
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return tokens, err
}
