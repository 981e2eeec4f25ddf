package agentcmd

import "testing"

func TestOnlyASmallBusyHeapGetsMoreRoom(t *testing.T) {
	for live := uint64(0); live < 4*headroom; live += 1 << 19 {
		busy := uint64(gcPercent(busyBytes, live))
		if gcPercent(busyBytes-1, live) != 100 || busy < 100 || (busy > 100 && live*busy/100 > headroom) || (live <= headroom/2 && busy == 100) {
			t.Errorf("with %d bytes live, a busy agent gets %d %%", live, busy)
		}
	}
}
