package cloudmock

import (
	"fmt"
	"net/http"
	"testing"
	"time"
)

// The credentials of the role that IMDS hands out.
const (
	RoleKeyID  = "ASIAMOCKROLE"
	RoleSecret = "mock-role-secret"
	RoleToken  = "mock-role-session-token"
)

// Host is what the instance metadata service says. An empty Role means that the instance has none.
type Host struct {
	Region, PrivateIP, Role string
	IPv6                    string
}

// IMDS is the EC2 instance metadata service, with IMDSv2 required.
type IMDS struct {
	*Server
	host Host
}

// NewIMDS starts the mock.
func NewIMDS(t testing.TB, host Host) *IMDS {
	m := &IMDS{host: host}
	m.Server = Serve(t, m.answer)
	return m
}

// Env points the SDK at the mock.
func (m *IMDS) Env() []string {
	return []string{"AWS_EC2_METADATA_DISABLED=false", "AWS_EC2_METADATA_SERVICE_ENDPOINT=" + m.URL}
}

// Set replaces what the service says.
func (m *IMDS) Set(host Host) { m.locked(func() { m.host = host }) }

// DropTokens acts as a hop limit of 1 does on a container: only the token's reply is lost.
func (m *IMDS) DropTokens() {
	m.FailIf(func(r *http.Request) bool { return r.Method == http.MethodPut }, Fault{Silent: true})
}

func (m *IMDS) answer(w http.ResponseWriter, r *http.Request) {
	const token, ttl, roles = "mock-imds-token", "X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "/latest/meta-data/iam/security-credentials/"
	switch path := r.URL.Path; {
	case r.Method == http.MethodPut && r.Header.Get(ttl) == "":
		w.WriteHeader(http.StatusBadRequest)
	case r.Method == http.MethodPut && path == "/latest/api/token":
		w.Header().Set(ttl, r.Header.Get(ttl))
		fmt.Fprint(w, token)
	case r.Header.Get("X-Aws-Ec2-Metadata-Token") != token:
		w.WriteHeader(http.StatusUnauthorized)
	case path == "/latest/dynamic/instance-identity/document":
		writeJSON(w, object{"region": m.host.Region, "privateIp": m.host.PrivateIP})
	case path == "/latest/meta-data/local-ipv4" && m.host.PrivateIP != "":
		fmt.Fprint(w, m.host.PrivateIP)
	case path == "/latest/meta-data/ipv6" && m.host.IPv6 != "":
		fmt.Fprint(w, m.host.IPv6)
	case path == roles && m.host.Role != "":
		fmt.Fprint(w, m.host.Role)
	case path == roles+m.host.Role && m.host.Role != "":
		writeJSON(w, object{"Code": "Success", "AccessKeyId": RoleKeyID, "SecretAccessKey": RoleSecret, "Token": RoleToken,
			"Expiration": time.Now().Add(6 * time.Hour).UTC().Format(time.RFC3339)})
	default:
		http.NotFound(w, r)
	}
}

// Container is what the ECS task metadata says.
type Container struct {
	Region string
	// NetworkMode is awsvpc, bridge or host.
	NetworkMode, IP string
	// Ports maps the container's ports to the host's, for TCP and UDP.
	Ports map[int]int
	// Starting hides the network and ports, as ECS does at first.
	Starting bool
}

// TaskMetadata is version 4 of the ECS task metadata endpoint.
type TaskMetadata struct {
	*Server
	container Container
}

// NewTaskMetadata starts the mock.
func NewTaskMetadata(t testing.TB, container Container) *TaskMetadata {
	m := &TaskMetadata{container: container}
	m.Server = Serve(t, m.answer)
	return m
}

// Env makes a process believe that it runs in the container.
func (m *TaskMetadata) Env() []string {
	return []string{"ECS_CONTAINER_METADATA_URI_V4=" + m.URL + "/v4/mock"}
}

// Set replaces what the endpoint says.
func (m *TaskMetadata) Set(container Container) { m.locked(func() { m.container = container }) }

func (m *TaskMetadata) answer(w http.ResponseWriter, r *http.Request) {
	c := m.container
	switch {
	case r.URL.Path == "/v4/mock/task":
		writeJSON(w, object{"TaskARN": "arn:aws:ecs:" + c.Region + ":123456789012:task/default/1"})
	case r.URL.Path != "/v4/mock":
		http.NotFound(w, r)
	case c.Starting:
		writeJSON(w, object{"KnownStatus": "CREATED"})
	default:
		var ports []object
		for inside, outside := range c.Ports {
			for _, protocol := range []string{"tcp", "udp"} {
				ports = append(ports, object{"ContainerPort": inside, "HostPort": outside, "Protocol": protocol})
			}
		}
		writeJSON(w, object{"KnownStatus": "RUNNING", "Ports": ports,
			"Networks": []object{{"NetworkMode": c.NetworkMode, "IPv4Addresses": []string{c.IP}}}})
	}
}
