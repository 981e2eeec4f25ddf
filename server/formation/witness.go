package formation

import "cmp"

// maxWitnessLength keeps what a peer can make this server store small.
const maxWitnessLength = 8192

// claimWitness asks for the witness on behalf of a probe that all members have answered. Claims go one at a time,
// so that one for an earlier plan cannot take the witness from the plan that is pledged to.
func (m *Machine) claimWitness() {
	if m.claiming == "" {
		m.claiming, m.out.Claim = m.probe.plan.ID, m.probe.plan.ID
	}
}

// HandleClaim takes the result of Output.Claim, which must be given exactly once.
func (m *Machine) HandleClaim(planID string, granted bool) {
	m.claiming = ""
	switch p := m.probe; {
	case p == nil || p.plan.ID != planID:
	case granted:
		m.pledgeProbed()
	default:
		p.failed, p.ticksLeft = true, retryTicks
	}
}

func describeWitness(witness string) string { return "the backup target " + cmp.Or(witness, "(none)") }
