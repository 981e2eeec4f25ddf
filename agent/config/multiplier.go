package config

// Adaptive reports whether followers learn how long to wait for a silent leader. They do unless a Multiplier was chosen.
func (r Raft) Adaptive() bool { return !r.MultiplierSet && r.Multiplier == Default().Raft.Multiplier }

func (r *Raft) readMultiplier() reader {
	read := between(&r.Multiplier, 0, 10)
	return zeroIsDefault(&r.Multiplier, func(v value) error {
		err := read(v)
		r.MultiplierSet = r.Multiplier != 0
		return err
	})
}
