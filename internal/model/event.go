package model

import (
	"errors"
	"fmt"
	"regexp"
)

// UserEvent is a message gossiped to the agents of a datacenter.
type UserEvent struct {
	ID      string
	Name    string
	Payload []byte `bexpr:"-"`
	// The filters are regular expressions. An agent keeps the event only if it matches all that are set.
	NodeFilter    string
	ServiceFilter string
	TagFilter     string
	// Version is always 1.
	Version int
	// LTime is the gossip clock when the event was sent. It is 0 in the reply to the sender.
	LTime uint64
}

// Validate checks the name and the filters.
func (e *UserEvent) Validate() error {
	if e.Name == "" {
		return errors.New("User event missing name") //nolint:staticcheck // Consul's text
	}
	if e.TagFilter != "" && e.ServiceFilter == "" {
		return errors.New("Cannot provide tag filter without service filter") //nolint:staticcheck // Consul's text
	}
	for _, f := range [][2]string{{"node", e.NodeFilter}, {"service", e.ServiceFilter}, {"tag", e.TagFilter}} {
		if _, err := regexp.Compile(f[1]); err != nil {
			return fmt.Errorf("Invalid %s filter: %w", f[0], err) //nolint:staticcheck // Consul's text
		}
	}
	return nil
}
