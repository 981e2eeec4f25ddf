package migratecmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"example.com/muster/cmd/agent/cli/internal/command"
	"example.com/muster/internal/consuldata"
)

// standing is what `migrate status` prints.
type standing struct {
	// Owned are the prefixes that Muster owns. The empty one is everything.
	Owned []string
	// Keys counts those that Consul owns, and Locks are those of them that are held.
	Keys  int
	Locks []string
	// Agents are those of Consul that are alive and have services.
	Agents []string
	// Behind counts what has yet to be copied or mirrored.
	Behind     struct{ Keys, ACLsAndQueries, Catalog int }
	LateWrites []lateWrites
	Problems   []string
}

func (m *mover) standing(ctx context.Context) (s standing, err error) {
	migration, err := m.attach(ctx)
	if err != nil {
		return s, err
	}
	for _, cut := range migration.Cuts {
		s.Owned = append(s.Owned, cut.Prefix)
	}
	consulKeys, err := readTree(ctx, m.consul, "")
	if err != nil {
		return s, err
	}
	copies, err := readTree(ctx, m.muster, "")
	if err != nil {
		return s, err
	}
	originals := consulKeys.ownedByConsul(migration)
	for _, e := range originals {
		if e.Session != "" {
			s.Locks = append(s.Locks, e.Key)
		}
	}
	s.Keys, s.Behind.Keys = len(originals), len(keyChanges(originals, copies.ownedByConsul(migration)))
	s.LateWrites = findLateWrites(migration, "", consulKeys)

	var report consuldata.Report
	_, objects, err := (&objectFollower{mover: m}).pending(ctx, &report)
	if err != nil {
		return s, err
	}
	s.Behind.ACLsAndQueries, s.Problems = len(objects), report.Problems
	unfinished, err := m.sweepGuards(ctx, migration)
	if err != nil {
		return s, err
	}
	if unfinished {
		s.Problems = append(s.Problems, unfinishedCutOver)
	}

	consul, muster, _, err := m.newMirror().catalogs(ctx)
	plan := planMirrors(consul, muster, nil, time.Now())
	s.Behind.Catalog = len(plan.toConsul) + len(plan.toMuster)
	for _, name := range slices.Sorted(maps.Keys(consul)) {
		n := consul.own(name)
		// Consul may not have missed an agent that was killed.
		moved := sameMachine(n, muster.own(name)) && alive(muster.own(name))
		if hasLiveAgent(n) && len(n.Services) > 0 && !moved {
			s.Agents = append(s.Agents, n.Node.Node)
		}
	}
	return s, err
}

func (m *mover) printStatus(ctx context.Context, out io.Writer, asJSON bool) error {
	s, err := m.standing(ctx)
	if err != nil {
		return err
	}
	if asJSON {
		return errors.Join(command.PrintJSON(out, s), printLate(io.Discard, s.LateWrites))
	}
	var owned []string
	for _, prefix := range s.Owned {
		owned = append(owned, strconv.Quote(prefix))
	}
	if slices.Contains(s.Owned, "") {
		owned = []string{describe("")}
	}
	table := command.NewTable(out)
	fmt.Fprintf(table, "Muster owns\t%s\n", cmp.Or(strings.Join(owned, ", "), "nothing yet"))
	fmt.Fprintf(table, "Keys that Consul owns\t%d\n", s.Keys)
	fmt.Fprintf(table, "Locks held in Consul\t%s\n", cmp.Or(consuldata.Quote(s.Locks, len(s.Locks)), "none"))
	fmt.Fprintf(table, "Agents left to move\t%s\n", cmp.Or(consuldata.Quote(s.Agents, len(s.Agents)), "none"))
	fmt.Fprintf(table, "Yet to be copied\t%d keys, %d ACL objects and queries, %d catalog entries\n", s.Behind.Keys, s.Behind.ACLsAndQueries, s.Behind.Catalog)
	if err := table.Flush(); err != nil {
		return err
	}
	for _, problem := range s.Problems {
		fmt.Fprintln(out, "Warning:", problem)
	}
	return printLate(out, s.LateWrites)
}
