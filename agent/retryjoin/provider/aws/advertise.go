package aws

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
	"example.com/muster/internal/notify"
)

// ECS reports a container's network and ports a moment after it has started.
const (
	containerPollInterval = 250 * time.Millisecond
	containerPolls        = 40
)

// A busy metadata service is asked again for about 7 s, since the agent cannot start without it.
const (
	busyAttempts   = 8
	firstBusyPause = 100 * time.Millisecond
	lastBusyPause  = 2 * time.Second
)

var errBusy = errors.New("the metadata service is busy or failing")

// Advertise returns the address at which other hosts reach this process, from the metadata of "ec2"
// or "ecs". For an ECS container in bridge mode, mappedPorts gives the host's port for each of the
// container's TCP ports; otherwise it is empty. An error's text includes the remedy.
func Advertise(ctx context.Context, from string) (addr netip.Addr, mappedPorts map[uint16]uint16, err error) {
	for attempt, pause := 1, firstBusyPause; ; attempt, pause = attempt+1, min(2*pause, lastBusyPause) {
		if addr, mappedPorts, err = ownAddr(ctx, from); !errors.Is(err, errBusy) {
			break
		}
		if attempt == busyAttempts {
			return addr, nil, fmt.Errorf("%w, at attempt %d; start the agent again, or set advertise_addr", err, attempt)
		}
		if !notify.Sleep(ctx, pause, nil) {
			return addr, nil, fmt.Errorf("%w; the wait for it was cut short: %w", err, ctx.Err())
		}
	}
	if known := (*retryjoin.Error)(nil); errors.As(err, &known) && known.Hint != "" {
		err = errors.New(err.Error() + "; " + strings.Replace(known.Hint, withoutMetadata, "set advertise_addr", 1))
	}
	return addr, mappedPorts, err
}

func ownAddr(ctx context.Context, from string) (netip.Addr, map[uint16]uint16, error) {
	switch from {
	case "ec2":
		addr, err := instanceAddr(ctx)
		return addr, nil, err
	case "ecs":
		return containerAddr(ctx)
	}
	return netip.Addr{}, nil, fmt.Errorf(`%q is neither "ec2" nor "ecs"`, from)
}

func instanceAddr(ctx context.Context) (netip.Addr, error) {
	s, err := loadSession(ctx)
	if err != nil {
		return netip.Addr{}, err
	}
	out, err := s.metadata.GetMetadata(ctx, &imds.GetMetadataInput{Path: "local-ipv4"})
	// An instance in an IPv6-only subnet has none.
	if reply, ok := errors.AsType[*smithyhttp.ResponseError](err); ok && reply.HTTPStatusCode() == http.StatusNotFound {
		out, err = s.metadata.GetMetadata(ctx, &imds.GetMetadataInput{Path: "ipv6"})
	}
	if status := s.metadata.busy.Load(); err != nil && status != 0 {
		err = fmt.Errorf("%w: it answered %d", errBusy, status)
	}
	if err != nil {
		return netip.Addr{}, fmt.Errorf("find the instance's address: %w", err)
	}
	defer out.Content.Close()
	text, _ := io.ReadAll(io.LimitReader(out.Content, 64)) // the SDK has the reply in memory
	addr, err := netip.ParseAddr(strings.TrimSpace(string(text)))
	if err != nil {
		return addr, fmt.Errorf("the instance metadata holds no address: %w", err)
	}
	return addr, nil
}

type containerMetadata struct {
	KnownStatus string
	Networks    []struct {
		NetworkMode                  string
		IPv4Addresses, IPv6Addresses []netip.Addr
	}
	Ports []struct {
		ContainerPort, HostPort uint16
		Protocol                string
	}
}

func containerAddr(ctx context.Context) (netip.Addr, map[uint16]uint16, error) {
	container, err := ownContainer(ctx)
	if err != nil {
		return netip.Addr{}, nil, err
	}
	mapped := map[uint16]uint16{}
	for _, network := range container.Networks {
		if own := slices.Concat(network.IPv4Addresses, network.IPv6Addresses); network.NetworkMode == "awsvpc" {
			if own = slices.DeleteFunc(own, func(a netip.Addr) bool { return !a.IsValid() }); len(own) == 0 {
				return netip.Addr{}, nil, errors.New("the ECS task metadata gives the task no address")
			}
			return own[0], mapped, nil
		}
	}
	for _, port := range container.Ports {
		if port.HostPort != 0 && port.Protocol != "udp" {
			mapped[port.ContainerPort] = port.HostPort
		}
	}
	addr, err := instanceAddr(ctx)
	if err != nil {
		return addr, nil, err
	}
	return addr, mapped, nil
}

// ownContainer waits until the metadata describes a started container.
func ownContainer(ctx context.Context) (containerMetadata, error) {
	base := taskMetadataURL()
	if base == "" {
		return containerMetadata{}, errors.New("ECS_CONTAINER_METADATA_URI_V4 is not set, so this is not an ECS task")
	}
	for range containerPolls {
		container, err := restapi.GetJSON[containerMetadata](ctx, taskMetadataCaller(), base)
		if refusal, ok := errors.AsType[*restapi.StatusError](err); ok && isBusy(refusal.Code) {
			return container, fmt.Errorf("find the task's address: %w: it answered %d", errBusy, refusal.Code)
		}
		if err != nil || container.KnownStatus == "RUNNING" || container.KnownStatus == "" || container.hasOwnInterface() {
			return container, err
		}
		if !notify.Sleep(ctx, containerPollInterval, nil) {
			return container, ctx.Err()
		}
	}
	return containerMetadata{}, errors.New("the ECS task metadata never showed this container as running")
}

func (c containerMetadata) hasOwnInterface() bool {
	return len(c.Networks) > 0 && c.Networks[0].NetworkMode == "awsvpc"
}
