package k8s

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
)

const portAnnotation = "consul.hashicorp.com/auto-join-port"

type podList struct {
	Metadata struct{ Continue string }
	Items    []pod
}

// pod holds the few fields in use: client-go's own type would add megabytes to the binary.
type pod struct {
	Metadata struct {
		Name              string
		DeletionTimestamp string
		Annotations       map[string]string
	}
	Spec struct {
		Containers, InitContainers []struct{ Ports []containerPort }
	}
	Status struct{ Phase, PodIP, HostIP string }
}

type containerPort struct {
	Name, Protocol          string
	ContainerPort, HostPort uint16
}

// address returns where the pod gossips, or why it cannot be joined. Readiness is not asked for,
// since a server becomes ready only once it has joined.
func (p pod) address(hostNetwork bool, gossipPort uint16) (string, error) {
	ip := p.Status.PodIP
	if hostNetwork {
		ip = p.Status.HostIP
	}
	switch {
	case p.Metadata.DeletionTimestamp != "":
		return "", errors.New("it is terminating")
	case p.Status.Phase != "Running":
		return "", fmt.Errorf("its phase is %s", p.Status.Phase)
	case ip == "":
		return "", errors.New("it has no address yet")
	}
	port, err := p.port(hostNetwork, gossipPort)
	if err != nil || port == 0 {
		return ip, err
	}
	return net.JoinHostPort(ip, strconv.Itoa(int(port))), nil
}

// port returns zero when the pod does not say.
func (p pod) port(hostNetwork bool, gossipPort uint16) (uint16, error) {
	annotation := strings.TrimSpace(p.Metadata.Annotations[portAnnotation])
	if number, err := strconv.ParseUint(annotation, 10, 16); err == nil && number > 0 {
		return uint16(number), nil
	}
	problem := "is neither a number from 1 to 65535 nor the name of a container port"
	for _, container := range slices.Concat(p.Spec.Containers, p.Spec.InitContainers) {
		for _, port := range container.Ports {
			switch {
			case annotation == "":
				if hostNetwork && port.ContainerPort == gossipPort && port.HostPort != 0 && port.Protocol != "UDP" {
					return port.HostPort, nil
				}
			case port.Name != annotation:
			case !hostNetwork:
				return port.ContainerPort, nil
			case port.HostPort != 0:
				return port.HostPort, nil
			default:
				problem = "names a port without a hostPort, which host_network=true needs"
			}
		}
	}
	if annotation == "" {
		return 0, nil
	}
	return 0, fmt.Errorf("its annotation %s=%.40q %s", portAnnotation, annotation, problem)
}
