package proc

import (
	"bytes"
	"os"
	"strconv"
)

// descendants lists the processes in the session that root leads, and all their offspring. It finds
// those that left root's process group, as timeout(1) and shells with job control do.
func descendants(root int) []int {
	entries, _ := os.ReadDir("/proc") // without /proc, the process group is all that is known
	children := map[int][]int{}
	var found []int
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, err := os.ReadFile("/proc/" + entry.Name() + "/stat")
		if err != nil {
			continue
		}
		// After the parenthesised name: state, parent, group, session.
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		if len(fields) < 4 {
			continue
		}
		if string(fields[3]) == strconv.Itoa(root) {
			found = append(found, pid)
		} else if parent, err := strconv.Atoi(string(fields[1])); err == nil {
			children[parent] = append(children[parent], pid)
		}
	}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i]]...)
	}
	return found
}
