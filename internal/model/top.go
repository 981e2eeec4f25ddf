package model

import (
	"cmp"
	"slices"
)

// Top says who has lately cost the servers most. Each list has the heaviest first.
type Top struct {
	// Seconds is the span that the figures cover.
	Seconds float64
	// Waiting counts the reads that are queued now.
	Waiting int
	Agents  []Consumer
	// Tokens is empty while ACLs are off.
	Tokens []Consumer
	Calls  []Consumer
}

// TopReport is the sum of the servers' Tops.
type TopReport struct {
	Servers []TopSource
	Top
}

// TopSource is a server that was asked for its Top. With an Error, it is left out of the sum.
type TopSource struct {
	Name  string
	Error string `json:",omitempty"`
}

// TopOthers names the Consumer that stands for all those too light to be listed.
const TopOthers = "(others)"

// Consumer is an agent, a token or a kind of call.
type Consumer struct {
	// Name is an agent's address, a token's accessor ID or a call's name.
	Name string
	// Description is an agent's node name, or a token's description.
	Description string
	Cost
}

// Cost adds up calls.
type Cost struct {
	Calls   int64
	Refused int64
	// Seconds is the time spent working, without that spent waiting.
	Seconds float64
	// Bytes counts the bodies of requests and replies.
	Bytes int64
}

// Add adds other to c.
func (c *Cost) Add(other Cost) {
	c.Calls, c.Refused, c.Seconds, c.Bytes = c.Calls+other.Calls, c.Refused+other.Refused, c.Seconds+other.Seconds, c.Bytes+other.Bytes
}

// Weight is one figure to rank costs by: their time, and a nominal time for what the clock does not catch.
func (c Cost) Weight() float64 {
	const perCall, perRefusal, perByte = 20e-6, 1e-3, 1e-9
	return c.Seconds + perCall*float64(c.Calls) + perRefusal*float64(c.Refused) + perByte*float64(c.Bytes)
}

// Ranked merges the consumers that have one name, and returns the heaviest, followed by the sum of the rest.
func Ranked(all []Consumer, most int) []Consumer {
	merged, at := []Consumer{}, map[string]int{}
	others := Consumer{Name: TopOthers}
	for _, c := range all {
		switch i, ok := at[c.Name]; {
		case c.Name == TopOthers:
			others.Add(c.Cost)
		case ok:
			merged[i].Add(c.Cost)
			merged[i].Description = cmp.Or(merged[i].Description, c.Description)
		default:
			at[c.Name], merged = len(merged), append(merged, c)
		}
	}
	slices.SortFunc(merged, func(a, b Consumer) int {
		return cmp.Or(cmp.Compare(b.Weight(), a.Weight()), cmp.Compare(a.Name, b.Name))
	})
	for _, c := range merged[min(most, len(merged)):] {
		others.Add(c.Cost)
	}
	if merged = merged[:min(most, len(merged))]; others.Cost != (Cost{}) {
		merged = append(merged, others)
	}
	return merged
}
