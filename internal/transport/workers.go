package transport

import "sync/atomic"

const maxIdleWorkers = 128

// workers runs each job at once, on a used goroutine if one is free. A new goroutine would grow
// its stack several times while decoding, which costs more than most calls do.
type workers struct {
	jobs chan func()
	idle atomic.Int32
	stop <-chan struct{}
}

func newWorkers(stop <-chan struct{}) *workers { return &workers{jobs: make(chan func()), stop: stop} }

func (w *workers) do(job func()) {
	select {
	case w.jobs <- job:
	default:
		go w.work(job)
	}
}

func (w *workers) work(job func()) {
	for {
		job()
		if w.idle.Add(1) > maxIdleWorkers {
			w.idle.Add(-1)
			return
		}
		select {
		case job = <-w.jobs:
			w.idle.Add(-1)
		case <-w.stop:
			return
		}
	}
}
