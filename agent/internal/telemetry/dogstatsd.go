package telemetry

import (
	"context"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	metrics "github.com/hashicorp/go-metrics/compat"
	"golang.org/x/time/rate"

	"example.com/muster/internal/notify"
)

const (
	// maxDatagram fits an Ethernet frame.
	maxDatagram = 1432
	dogBacklog  = 4096
	gatherFor   = 100 * time.Millisecond
	// dogPatience bounds a dial and a write, and is the pause after a failure.
	dogPatience = time.Second
)

// dogStatsD is statsd with tags. go-metrics' sink for it needs Datadog's client, which looks its address up only once.
type dogStatsD struct {
	network, addr string
	tags          []string
	lines         chan []byte
}

func newDogStatsD(addr string, tags []string) *dogStatsD {
	d := &dogStatsD{network: "udp", addr: addr, tags: slices.Clip(tags), lines: make(chan []byte, dogBacklog)}
	if path, ok := strings.CutPrefix(addr, "unix://"); ok {
		d.network, d.addr = "unixgram", path
	}
	return d
}

// add drops the value if the backlog is full.
func (d *dogStatsD) add(k kind, name string, value float64, labels []metrics.Label) {
	typ := "|ms"
	switch k {
	case kindGauge:
		typ = "|g"
	case kindCounter, kindLibraryCounter:
		typ = "|c"
	}
	line, tags := append(strconv.AppendFloat([]byte(name+":"), value, 'f', -1, 64), typ...), d.tags
	for _, l := range labels {
		tags = append(tags, l.Name+":"+l.Value)
	}
	if len(tags) > 0 {
		line = append(append(line, "|#"...), strings.Join(tags, ",")...)
	}
	select {
	case d.lines <- append(line, '\n'):
	default:
	}
}

func (d *dogStatsD) run(ctx context.Context, log hclog.Logger) {
	warning := rate.Sometimes{Interval: time.Minute}
	for err := d.stream(ctx); ctx.Err() == nil; err = d.stream(ctx) {
		warning.Do(func() { log.Warn("metrics are being lost: telemetry.dogstatsd_addr does not take them", "error", err) })
		notify.Sleep(ctx, dogPatience, nil)
	}
}

// stream sends until that fails, or ctx ends.
func (d *dogStatsD) stream(ctx context.Context) error {
	conn, err := (&net.Dialer{Timeout: dogPatience}).DialContext(ctx, d.network, d.addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	var datagram []byte
	flush := func() (err error) {
		if len(datagram) > 0 {
			_ = conn.SetWriteDeadline(time.Now().Add(dogPatience))
			_, err = conn.Write(datagram)
		}
		datagram = datagram[:0]
		return err
	}
	tick := time.NewTicker(gatherFor)
	defer tick.Stop()
	for err == nil {
		select {
		case line := <-d.lines:
			if len(datagram)+len(line) > maxDatagram {
				err = flush()
			}
			datagram = append(datagram, line...)
		case <-tick.C:
			err = flush()
		case <-ctx.Done():
			return flush()
		}
	}
	return err
}
