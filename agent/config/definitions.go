package config

import (
	"cmp"
	"errors"
	"fmt"

	"example.com/muster/internal/model"
)

// definitionID identifies a service or a check, so that a second one can be noticed.
type definitionID struct{ kind, id string }

func (l *loader) noteDefinition(v value, kind, id string) {
	key := definitionID{kind, id}
	if first, ok := l.definitions[key]; ok {
		l.warnf(v.at, "this %s replaces the one at %s, because both have the ID %q", kind, where(first), id)
	}
	l.definitions[key] = v.at
}

// lastOfEach drops the definitions that a later one with the same ID replaces.
func lastOfEach[T any](all []T, id func(*T) string) []T {
	last := make(map[string]int, len(all))
	for i := range all {
		last[id(&all[i])] = i
	}
	var kept []T
	for i := range all {
		if last[id(&all[i])] == i {
			kept = append(kept, all[i])
		}
	}
	return kept
}

// readDefinition reads a block and, if every key was good, validates the whole.
func readDefinition(v value, s schema, validate func() error) error {
	s.camelCase = true
	problems := len(v.report.errors)
	if err := s.read(v); err != nil || len(v.report.errors) > problems {
		return err
	}
	if err := validate(); err != nil {
		return fmt.Errorf("is invalid: %w", err)
	}
	return nil
}

// onlyDefault reads a namespace or a partition.
func onlyDefault(v value) error {
	if v.text != "default" && !v.isZero() {
		return errors.New(`must be "default" or left out: Muster has no namespaces or partitions`)
	}
	return nil
}

func (l *loader) asService(v value) (model.ServiceDefinition, error) {
	var s model.ServiceDefinition
	var single []*model.CheckDefinition
	err := readDefinition(v, l.serviceSchema(&s, &single), func() error {
		// Consul numbers a file's checks in this order, which decides their default IDs.
		s.Checks = append(s.Checks, single...)
		return s.Validate()
	})
	if err == nil && s.Name != "" {
		l.noteDefinition(v, "service", s.ServiceID())
	}
	return s, err
}

func (l *loader) serviceSchema(s *model.ServiceDefinition, single *[]*model.CheckDefinition) schema {
	return schema{
		readers: map[string]reader{
			"id":                  text(&s.ID),
			"name":                text(&s.Name),
			"tags":                texts(&s.Tags),
			"address":             text(&s.Address),
			"port":                between(&s.Port, 0, 65535),
			"socket_path":         path(&s.SocketPath),
			"tagged_addresses":    mapping(&s.TaggedAddresses, asServiceAddress),
			"meta":                mapping(&s.Meta, asText),
			"weights":             set(&s.Weights, asWeights),
			"enable_tag_override": boolean(&s.EnableTagOverride),
			"token":               text(&s.Token),
			"check":               list(single, l.asServiceCheck),
			"checks":              list(&s.Checks, l.asServiceCheck),
			"namespace":           onlyDefault,
			"partition":           onlyDefault,
		},
		absent: map[string]absence{
			"connect":  {why: noMesh},
			"locality": {why: noMesh},
			"kind":     {why: noMesh, refuse: true},
			"proxy":    {why: noMesh, refuse: true},
			"ports":    {why: "define one service for each port", refuse: true},
		},
	}
}

func asServiceAddress(v value) (model.ServiceAddress, error) {
	var a model.ServiceAddress
	err := schema{readers: map[string]reader{"address": text(&a.Address), "port": between(&a.Port, 0, 65535)}}.read(v)
	return a, err
}

func asWeights(v value) (*model.Weights, error) {
	w := model.DefaultWeights()
	err := schema{readers: map[string]reader{"passing": between(&w.Passing, 1, 65535), "warning": between(&w.Warning, 0, 65535)}}.read(v)
	return &w, err
}

// asServiceCheck leaves validation to the service, which supplies the check's name.
func (l *loader) asServiceCheck(v value) (*model.CheckDefinition, error) {
	c := new(model.CheckDefinition)
	return c, readDefinition(v, checkSchema(c), func() error {
		l.noteScript(v, c)
		return nil
	})
}

func (l *loader) asNodeCheck(v value) (model.CheckDefinition, error) {
	var c model.CheckDefinition
	err := readDefinition(v, checkSchema(&c), func() error {
		// Consul's files may give an ID alone.
		c.Name = cmp.Or(c.Name, c.ID)
		l.noteScript(v, &c)
		return c.Validate()
	})
	if err == nil && c.Name != "" {
		l.noteDefinition(v, "check", c.CheckID())
	}
	return c, err
}

func (l *loader) noteScript(v value, c *model.CheckDefinition) {
	if len(c.Args) > 0 {
		l.scriptChecks = append(l.scriptChecks, v.at)
	}
}

func checkSchema(c *model.CheckDefinition) schema {
	const noDocker = `use a script check such as args = ["docker", "exec", "CONTAINER", "COMMAND"]`
	return schema{
		readers: map[string]reader{
			"id":                text(&c.ID),
			"name":              text(&c.Name),
			"notes":             text(&c.Notes),
			"service_id":        text(&c.ServiceID),
			"token":             text(&c.Token),
			"status":            text(&c.Status),
			"args":              list(&c.Args, asCommand),
			"http":              text(&c.HTTP),
			"header":            mapping(&c.Header, asTexts),
			"method":            text(&c.Method),
			"body":              text(&c.Body),
			"disable_redirects": boolean(&c.DisableRedirects),
			"tcp":               text(&c.TCP),
			"tcp_use_tls":       boolean(&c.TCPUseTLS),
			"udp":               text(&c.UDP),
			"grpc":              text(&c.GRPC),
			"grpc_use_tls":      boolean(&c.GRPCUseTLS),
			"h2ping":            text(&c.H2Ping),
			"h2ping_use_tls": func(v value) error {
				c.H2PingUseTLS = new(bool)
				return boolean(c.H2PingUseTLS)(v)
			},
			"tls_server_name":          text(&c.TLSServerName),
			"tls_skip_verify":          boolean(&c.TLSSkipVerify),
			"ttl":                      duration(&c.TTL),
			"alias_node":               text(&c.AliasNode),
			"alias_service":            text(&c.AliasService),
			"interval":                 duration(&c.Interval),
			"timeout":                  duration(&c.Timeout),
			"success_before_passing":   atLeast(&c.SuccessBeforePassing, 0),
			"failures_before_warning":  atLeast(&c.FailuresBeforeWarning, 0),
			"failures_before_critical": atLeast(&c.FailuresBeforeCritical, 0),
			"output_max_size":          atLeast(&c.OutputMaxSize, 0),
			"namespace":                onlyDefault,
			"partition":                onlyDefault,

			"deregister_critical_service_after": duration(&c.DeregisterCriticalServiceAfter),
		},
		aliases: map[string]string{"check_id": "id", "script_args": "args"},
		absent: map[string]absence{
			"docker_container_id": {why: noDocker, refuse: true},
			"shell":               {why: "only Docker checks have a shell"},
			"os_service":          {why: "use a script check that asks the service manager", refuse: true},
			"script":              {why: "give the command as a list in args", refuse: true},
		},
	}
}

func asWatch(v value) (model.WatchDefinition, error) {
	var w model.WatchDefinition
	err := readDefinition(v, watchSchema(&w), w.Validate)
	return w, err
}

func watchSchema(w *model.WatchDefinition) schema {
	return schema{readers: map[string]reader{
		"type":                text(&w.Type),
		"datacenter":          text(&w.Datacenter),
		"token":               text(&w.Token),
		"stale":               boolean(&w.Stale),
		"filter":              text(&w.Filter),
		"key":                 text(&w.Key),
		"prefix":              text(&w.Prefix),
		"changes":             boolean(&w.Changes),
		"service":             text(&w.Service),
		"tag":                 texts(&w.Tags),
		"passingonly":         boolean(&w.PassingOnly),
		"state":               text(&w.State),
		"name":                text(&w.Name),
		"handler_type":        text(&w.HandlerType),
		"handler":             set(&w.Handler, asCommand),
		"args":                list(&w.Args, asCommand),
		"http_handler_config": set(&w.HTTPHandlerConfig, asWatchHandler),
	}}
}

func asWatchHandler(v value) (*model.WatchHTTPHandler, error) {
	h := new(model.WatchHTTPHandler)
	return h, schema{camelCase: true, readers: map[string]reader{
		"path":            text(&h.Path),
		"method":          text(&h.Method),
		"header":          mapping(&h.Header, asTexts),
		"timeout":         duration(&h.Timeout),
		"tls_skip_verify": boolean(&h.TLSSkipVerify),
	}}.read(v)
}
