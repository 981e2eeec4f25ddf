package tokens

import "example.com/muster/internal/consuldata"

// takeOver adopts the tokens that were set through the API of the Consul client whose directory this is.
// As they did there, they outrank the config, until that changes.
func (s *Store) takeOver(config Config) {
	saved, err := consuldata.ReadTokens(s.dir.Consul())
	for name, token := range saved {
		// Consul's later name for the recovery token outranks its earlier one.
		if kind, ok := KindOf(name); ok && token != "" && (name == string(kind) || saved[string(kind)] == "") {
			s.overrides[kind] = override{Token: token, Replaces: digest(config[kind])}
		}
	}
	if len(s.overrides) > 0 {
		s.logger.Info("took over the ACL tokens that Consul had saved", "count", len(s.overrides))
		err = s.save(s.overrides)
	}
	if err != nil {
		s.logger.Warn("Consul's saved ACL tokens were not kept; set them again with 'agent acl set-agent-token'", "error", err)
	}
}
