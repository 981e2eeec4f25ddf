package fleet

import (
	"slices"
	"time"
)

// measure watches the running members for at least the given time, and then until the phase is over.
func (f *fleet) measure(atLeast time.Duration) (p Phase) {
	running := slices.DeleteFunc(slices.Clone(f.members), func(m *member) bool { return m.agent == nil })
	var spared, doomed, liveServers int64
	for _, m := range running {
		if m.host.sent.Store(0); m.doomed {
			doomed++
		} else {
			spared++
		}
		if m.server {
			liveServers++
		}
	}
	size, cpu, troubled := spared+doomed, processTime(), map[*member]bool{}
	for p.Lasted < atLeast || (p.Lasted < f.Timeout && p.Quiet == 0) {
		time.Sleep(time.Second)
		p.Lasted += time.Second
		var right, rightServers, packets int64
		for _, m := range running {
			if m.seesSpared.Load() == spared && m.seesDoomed.Load() == doomed {
				if right++; m.server {
					rightServers++
				}
			}
			if m.agent.troubled() {
				troubled[m] = true
			}
			packets += m.host.sentInPackets.Swap(0)
		}
		p.note(&p.Servers, rightServers == liveServers)
		p.note(&p.All, right == size)
		p.note(&p.Quiet, right == size && packets < quietRate*size)
	}
	for _, m := range running {
		if p.Sent += m.host.sent.Load(); m.server {
			p.ServerSent += m.host.sent.Load()
		}
	}
	p.Sent, p.ServerSent, p.CPU = p.Sent/size, p.ServerSent/liveServers, (processTime()-cpu)/time.Duration(size)
	p.FalseFailures, p.Troubled = f.falseFailures.Swap(0), len(troubled)
	return p
}

// note records the first moment at which a milestone is reached.
func (p *Phase) note(milestone *time.Duration, reached bool) {
	if reached && *milestone == 0 {
		*milestone = p.Lasted
	}
}
