package db

// maxInterests bounds one watch. A read of more keys than this watches their whole tables instead.
const maxInterests = 2048

// interest is a key, or a range of keys, that a view read.
type interest struct {
	slot   int
	key    string
	prefix bool
}

type change struct {
	slot int
	key  string
}

// changeLink records one commit. Links point forward only, so those that no view can reach are collected.
type changeLink struct {
	seq     uint64
	changes []change
	// everything marks a restore.
	everything bool
	next       *changeLink
}

// Watch fires once, when something that a view read has changed.
type Watch struct {
	db        *DB
	fired     chan struct{}
	interests []interest
	done      bool
}

// Watch starts watching what v has read so far, including changes made since v was taken.
// The caller must Stop it unless it fires.
func (v *View) Watch() *Watch {
	d := v.db
	w := &Watch{db: d, fired: make(chan struct{}), interests: bounded(v.interests)}
	v.interests = nil
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, in := range w.interests {
		d.watches[in.slot].add(in, w)
	}
	for link := v.version.changes.next; link != nil && !w.done; link = link.next {
		if link.everything {
			w.finish()
		}
		for _, c := range link.changes {
			d.watches[c.slot].match(c.key, func(set watchSet) {
				if _, ok := set[w]; ok {
					w.finish()
				}
			})
		}
	}
	return w
}

func bounded(interests []interest) []interest {
	if len(interests) <= maxInterests {
		return interests
	}
	var whole []interest
	seen := map[int]bool{}
	for _, in := range interests {
		if !seen[in.slot] {
			seen[in.slot] = true
			whole = append(whole, interest{slot: in.slot, prefix: true})
		}
	}
	return whole
}

// C is closed when the watch fires or is stopped.
func (w *Watch) C() <-chan struct{} { return w.fired }

// Fired reports whether C is closed. While it is not, what was read is still current.
func (w *Watch) Fired() bool {
	select {
	case <-w.fired:
		return true
	default:
		return false
	}
}

// Stop releases the watch. It closes C, so that nobody waits on a watch that can no longer fire.
func (w *Watch) Stop() {
	w.db.mu.Lock()
	defer w.db.mu.Unlock()
	w.finish()
}

func (w *Watch) finish() {
	if w.done {
		return
	}
	w.done = true
	close(w.fired)
	for _, in := range w.interests {
		w.db.watches[in.slot].remove(in, w)
	}
	w.interests = nil
}

func (d *DB) fire(c change) {
	d.record(c)
	d.watches[c.slot].match(c.key, watchSet.finish)
}

func (d *DB) fireAll() {
	d.forgetHistory()
	for i := range d.watches {
		for _, set := range d.watches[i].sets {
			set.finish()
		}
	}
}

type watchSet map[*Watch]struct{}

func (s watchSet) finish() {
	for w := range s {
		w.finish()
	}
}

type watchKey struct {
	key    string
	prefix bool
}

// watchIndex holds the watches on one tree.
type watchIndex struct {
	sets map[watchKey]watchSet
	// prefixLengths counts the watched prefixes of each length, so a change tries only those lengths.
	prefixLengths map[int]int
	journal       journal
	history       history
}

func (x *watchIndex) add(in interest, w *Watch) {
	if x.sets == nil {
		x.sets, x.prefixLengths = map[watchKey]watchSet{}, map[int]int{}
	}
	k := watchKey{in.key, in.prefix}
	set := x.sets[k]
	if set == nil {
		set = watchSet{}
		x.sets[k] = set
		if in.prefix {
			x.prefixLengths[len(in.key)]++
		}
	}
	set[w] = struct{}{}
}

func (x *watchIndex) remove(in interest, w *Watch) {
	k := watchKey{in.key, in.prefix}
	set, ok := x.sets[k]
	delete(set, w)
	if !ok || len(set) > 0 {
		return
	}
	delete(x.sets, k)
	if n := len(in.key); in.prefix {
		if x.prefixLengths[n]--; x.prefixLengths[n] == 0 {
			delete(x.prefixLengths, n)
		}
	}
}

func (x *watchIndex) match(key string, visit func(watchSet)) {
	if len(x.sets) == 0 {
		return
	}
	visit(x.sets[watchKey{key: key}])
	for n := range x.prefixLengths {
		if n <= len(key) {
			visit(x.sets[watchKey{key: key[:n], prefix: true}])
		}
	}
}
