// Package cluster runs three servers of Muster, Consul or etcd, and their clients, on loopback addresses.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"example.com/muster/bench/internal/load"
)

// MaxClients is how many more clients fit in a cluster's /24.
const MaxClients = 240

// Cluster owns its processes and files until Close.
type Cluster struct {
	Product Product
	Servers []*Node
	// Entry takes the load: the client agent or, for etcd, a follower.
	Entry *Node
	// Leader is the server that led when the cluster had formed.
	Leader *Node
	// ColdStart is the time from launching the processes to the first acknowledged write.
	ColdStart time.Duration

	dir, subnet string
	claim       net.Listener
	nodes       []*Node
}

// Form starts a new cluster with its files under parent, and waits until every node takes writes.
func Form(ctx context.Context, p Product, parent string) (*Cluster, error) {
	c := &Cluster{Product: p}
	if err := c.form(ctx, parent); err != nil {
		err = fmt.Errorf("starting %s: %w%s", p.Name, err, c.lastWords())
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *Cluster) form(ctx context.Context, parent string) (err error) {
	// Whoever listens on port 7999 of a subnet's first address owns it, here and in the integration tests.
	for range 100 {
		c.subnet = fmt.Sprintf("127.%d.%d.", 64+rand.N(128), rand.N(256))
		if c.claim, err = net.Listen("tcp", c.subnet+"1:7999"); err == nil {
			break
		}
	}
	if err != nil {
		return err
	}
	if c.dir, err = os.MkdirTemp(parent, "cluster-"); err != nil {
		return err
	}
	if c.Servers = []*Node{c.declare("s1")}; !c.Product.Bare {
		c.Servers = append(c.Servers, c.declare("s2"), c.declare("s3"))
	}
	for _, s := range c.Servers {
		if err := c.Product.configure(s, true, c.Servers); err != nil {
			return err
		}
	}
	if c.Entry = c.Servers[0]; !c.Product.Etcd && !c.Product.Bare {
		if c.Entry, err = c.AddClient("c1"); err != nil {
			return err
		}
	}
	began := time.Now()
	if err := Start(c.nodes...); err != nil {
		return err
	}
	if c.ColdStart, err = c.FirstWrite(ctx, c.Entry, began); err != nil {
		return err
	}
	for _, s := range c.Servers {
		if _, err := c.FirstWrite(ctx, s, time.Now()); err != nil {
			return err
		}
	}
	return c.FindLeader(ctx)
}

func (c *Cluster) declare(name string) *Node {
	n := &Node{Name: name, IP: fmt.Sprint(c.subnet, 10+len(c.nodes)), Dir: filepath.Join(c.dir, name)}
	c.nodes = append(c.nodes, n)
	return n
}

// AddClient configures a client and does not start it.
func (c *Cluster) AddClient(name string) (*Node, error) {
	n := c.declare(name)
	return n, c.Product.configure(n, false, c.Servers)
}

// Start launches the nodes together.
func Start(nodes ...*Node) error {
	errs := make([]error, len(nodes))
	var wg sync.WaitGroup
	for i, n := range nodes {
		wg.Go(func() { errs[i] = n.Start() })
	}
	wg.Wait()
	return errors.Join(errs...)
}

// FirstWrite returns the time from began until n acknowledges a write.
func (c *Cluster) FirstWrite(ctx context.Context, n *Node, began time.Time) (time.Duration, error) {
	return n.HTTP().First(ctx, c.Product.Put("probe", "x"), began)
}

// FindLeader brings Leader up to date.
func (c *Cluster) FindLeader(ctx context.Context) error {
	for i, s := range c.Servers {
		leads, err := c.Product.leads(ctx, s)
		if err != nil {
			return err
		}
		if leads {
			if c.Leader = s; c.Entry == s {
				c.Entry = c.Servers[(i+1)%len(c.Servers)]
			}
			return nil
		}
	}
	return errors.New("no server leads")
}

// CPU is the processor time that the running nodes have used.
func (c *Cluster) CPU() (total time.Duration) {
	for _, n := range c.nodes {
		total += n.Usage().CPU
	}
	return total
}

// Settle waits until the nodes have used at most a tenth of a core for 300 ms.
func (c *Cluster) Settle(ctx context.Context) error {
	const window = 300 * time.Millisecond
	for range load.Patience / window {
		before := c.CPU()
		select {
		case <-time.After(window):
		case <-ctx.Done():
			return ctx.Err()
		}
		if c.CPU()-before <= window/10 {
			return nil
		}
	}
	return errors.New("the agents never became idle")
}

// lastWords is the end of the first server's log.
func (c *Cluster) lastWords() string {
	if len(c.nodes) == 0 {
		return ""
	}
	log, _ := os.ReadFile(filepath.Join(c.nodes[0].Dir, "log"))
	return "\n" + string(log[max(0, len(log)-1000):])
}

// Close kills the nodes and removes their files.
func (c *Cluster) Close() {
	Kill(c.nodes...)
	_ = os.RemoveAll(c.dir)
	if c.claim != nil {
		_ = c.claim.Close()
	}
}
