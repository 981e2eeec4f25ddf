package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"example.com/muster/bench/internal/cluster"
)

// crowd makes requests whose replies are too large to keep.
type crowd struct {
	client *http.Client
	base   string
}

// glimpse is what is noted of a reply that was read to its end.
type glimpse struct {
	status int
	index  uint64
	// retry says that it had Retry-After.
	retry bool
}

func newCrowd(n *cluster.Node) crowd {
	return crowd{&http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 10_000, DisableCompression: true}}, "http://" + n.HTTP().Addr}
}

func (c crowd) close() { c.client.CloseIdleConnections() }

var discardBuffers = sync.Pool{New: func() any { return new([128 << 10]byte) }}

func (c crowd) get(ctx context.Context, path, token string) (g glimpse, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.base+path, nil)
	if err != nil {
		return g, err
	}
	req.Header.Set("X-Consul-Token", token)
	resp, err := c.client.Do(req)
	if err != nil {
		return g, err
	}
	defer resp.Body.Close()
	g.status, g.retry = resp.StatusCode, resp.Header.Get("Retry-After") != ""
	g.index, _ = strconv.ParseUint(resp.Header.Get("X-Consul-Index"), 10, 64)
	buffer := discardBuffers.Get().(*[128 << 10]byte)
	defer discardBuffers.Put(buffer)
	for err == nil {
		_, err = resp.Body.Read(buffer[:])
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return g, err
}

// wideService is one service, "wide", whose instances each have a node and a check.
func wideService(count int) dataset {
	return dataset{count: count, perTxn: 21, operations: func(i int) string {
		return fmt.Sprintf(`{"Node":{"Verb":"set","Node":{"Node":"wide-%d","Address":"127.1.%d.%d"}}},`+
			`{"Service":{"Verb":"set","Node":"wide-%[1]d","Service":{"ID":"wide","Service":"wide","Port":8080,"Tags":["v1"]}}},`, i, byte(i>>8), byte(i)) +
			wideCheck(i, "")
	}}
}

func wideCheck(i int, output string) string {
	return fmt.Sprintf(`{"Check":{"Verb":"set","Check":{"Node":"wide-%d","CheckID":"up","Name":"up","ServiceID":"wide","Status":"passing","Output":%q}}}`, i, output)
}

// manyKeys is keyData in transactions that Consul takes.
func manyKeys(count int) dataset {
	d := keyData(count)
	d.perTxn = 64
	return d
}

// eachProduct prints the machine and one table, to which measure adds each product's lines.
func (b *bench) eachProduct(ctx context.Context, heading []string, measure func(cluster.Product, *table) error) (failures error) {
	machine, lines := b.machine(), table{heading}
	names, err := choose("products", b.products, []string{"muster", "consul", "tuned"})
	if err != nil {
		return err
	}
	for _, name := range names {
		p, err := b.product(ctx, name)
		if err == nil {
			err = measure(p, &lines)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("%s: %w", name, err))
		}
	}
	fmt.Fprintln(b.out, machine)
	lines.print(b.out)
	return failures
}

// serverUsage adds up the servers' processor time, and the bytes that they have read and written, to files too.
func serverUsage(c *cluster.Cluster) (cpu time.Duration, bytes int64) {
	for _, s := range c.Servers {
		counters, _ := os.ReadFile(fmt.Sprintf("/proc/%d/io", s.PID()))
		for line := range strings.Lines(string(counters)) {
			if name, number, _ := strings.Cut(strings.TrimSpace(line), ": "); name == "rchar" || name == "wchar" {
				n, _ := strconv.ParseInt(number, 10, 64)
				bytes += n
			}
		}
		cpu += s.Usage().CPU
	}
	return cpu, bytes
}
