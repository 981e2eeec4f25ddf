package replica

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/hashicorp/raft"

	"example.com/muster/internal/disk"
	"example.com/muster/internal/gossip"
	"example.com/muster/internal/notify"
	"example.com/muster/server/internal/consensus"
	"example.com/muster/server/internal/raftstore"
	"example.com/muster/server/state"
)

const (
	firstRetry, lastRetry = time.Second, 8 * time.Second
	// A server that keeps finding its new data damaged has a fault that copying will not cure.
	mostMends, mendWindow = 5, time.Hour
	probeFile             = "disk-probe"
)

// outage is the time between two lives.
type outage struct {
	cause error
	// servers is the last configuration that the server knew.
	servers []raft.Server
}

// brief reports whether nothing is wrong that opening the data again would not put right.
func (o *outage) brief() bool {
	return errors.Is(o.cause, consensus.ErrUnsure) || errors.Is(o.cause, consensus.ErrBeforeUpgrade)
}

// damaged reports whether the cause lies in the data, and not in the disk or the release.
func (o *outage) damaged() bool {
	_, rotted := errors.AsType[*raftstore.DamageError](o.cause)
	return rotted || o.judged()
}

// judged reports whether the data would open, and yet is wrong.
func (o *outage) judged() bool {
	_, judged := errors.AsType[verdict](o.cause)
	_, rotted := errors.AsType[*raftstore.DamageError](o.cause)
	_, fromDisk := errors.AsType[*fs.PathError](o.cause)
	return judged || (errors.Is(o.cause, consensus.ErrUnloadable) && !rotted && !fromDisk && !o.tooOld())
}

func (o *outage) tooOld() bool { return errors.Is(o.cause, state.ErrLaterRelease) }

func (r *Replica) goDown(cause error, servers []raft.Server) {
	r.outage.Store(&outage{cause, servers})
	r.life.Store(nil)
	r.changed.Fire()
	r.news.Fire()
	if r.outage.Load().brief() {
		r.log.Info("starting raft again", "why", cause)
	}
}

// salvageIdentity finds out who a server was whose data does not open. Gossip needs some raft ID in any case.
func (r *Replica) salvageIdentity() {
	id, clusterID := raftstore.Identity(r.opts.Dir)
	generation, err := readGeneration(r.opts.Dir)
	if err != nil {
		clusterID = ""
	}
	r.self.Store(&identity{cmp.Or(id, rand.Text()), withGeneration(clusterID, generation)})
}

// recover returns when there is a life again, or the replica is closed.
func (r *Replica) recover() {
	pause, last := firstRetry, time.Now()
	if r.outage.Load().brief() && time.Since(r.reopened) > firstRetry {
		last = time.Time{}
	}
	for ; r.ctx.Err() == nil; notify.Sleep(r.ctx, eagerSurvey, nil) {
		o := r.outage.Load()
		if o.damaged() && r.mend(o) {
			o, last = r.outage.Load(), time.Time{}
		}
		if o.judged() || o.tooOld() || time.Since(last) < pause {
			continue
		}
		err := r.testDisk()
		if err == nil {
			err = r.open()
		}
		if r.reopened = time.Now(); err == nil {
			r.peers.Announce(r.ID(), r.Cluster())
			return
		}
		r.goDown(err, o.servers)
		if last = time.Now(); r.outage.Load().damaged() {
			// Each try reads all of the data.
			pause = min(2*pause, lastRetry)
		}
	}
}

// testDisk writes a file that does not matter. A full disk is no obstacle: the server can still vote.
func (r *Replica) testDisk() error {
	dir, _ := r.watchedDir()
	if err := cmp.Or(dir.WriteFile(probeFile, []byte("probe\n")), dir.Remove(probeFile)); !disk.IsFull(err) {
		return err
	}
	return nil
}

func (r *Replica) mendsLeft() bool {
	r.health.mu.Lock()
	defer r.health.mu.Unlock()
	r.health.mends = slices.DeleteFunc(r.health.mends, func(at time.Time) bool { return time.Since(at) > mendWindow })
	return len(r.health.mends) < mostMends
}

// mend moves the damaged data aside if the others can replace it, and reports whether it has begun to.
func (r *Replica) mend(o *outage) bool {
	leader, ok := r.healthyLeader(r.survey.answersTo(nil))
	cluster := r.peers.Cluster()
	if !r.opts.Mend || !ok || cluster == "" || !r.mendsLeft() {
		return false
	}
	renewal := raftstore.Renewal{Replaces: r.ID(), ClusterID: gossip.ClusterID(cluster), Why: describeDamage(o.cause), At: time.Now()}
	if cluster != renewal.ClusterID {
		renewal.Generation = cluster
	}
	dir, _ := r.watchedDir()
	if err := raftstore.Renew(dir, renewal); err != nil {
		r.health.mendError.Store(&err)
		notify.Sleep(r.ctx, firstRetry, nil)
		return false
	}
	r.health.mendError.Store(nil)
	r.health.mu.Lock()
	defer r.health.mu.Unlock()
	r.health.mends = append(r.health.mends, renewal.At)
	r.log.Warn("MENDING: moving this server's damaged raft data aside, and rejoining as a new server", "why", renewal.Why, "leader", r.peers.Describe(leader))
	r.outage.Store(&outage{cause: consensus.ErrUnsure})
	return true
}
