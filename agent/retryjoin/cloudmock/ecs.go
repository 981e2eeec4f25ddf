package cloudmock

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const ecsARN = "arn:aws:ecs:eu-west-1:123456789012:"

// Task is an ECS task. Cluster defaults to "default", and Status to RUNNING.
type Task struct {
	Cluster, Service, Family, Status string
	Tags                             map[string]string
	// IP makes it an awsvpc task.
	IP string
	// InstanceID makes it a bridge- or host-mode task on that EC2 instance.
	InstanceID string
	// Ports maps the container's TCP ports to the host's.
	Ports map[int]int
}

// ECS answers the calls that list and describe tasks, within the real API's limits.
type ECS struct {
	*Server
	tasks  []Task
	denied string
}

// NewECS starts the mock.
func NewECS(t testing.TB, tasks ...Task) *ECS {
	m := &ECS{Server: newServer(t), tasks: tasks}
	m.refuse = func(w http.ResponseWriter, status int, message string) {
		codes := map[int]string{401: "UnrecognizedClientException", 403: "AccessDeniedException", 429: "ThrottlingException"}
		if code, ok := codes[status]; ok {
			ecsError(w, code, message)
			return
		}
		w.WriteHeader(status)
		writeJSON(w, object{"__type": "ServerException", "message": message})
	}
	m.start(m.call, (*httptest.Server).Start)
	return m
}

// ecsError has status 400, as ECS gives to all of a caller's faults.
func ecsError(w http.ResponseWriter, code, message string) {
	w.WriteHeader(http.StatusBadRequest)
	writeJSON(w, object{"__type": code, "message": message})
}

// Env points the SDK at the mock.
func (m *ECS) Env() []string { return []string{"AWS_ENDPOINT_URL_ECS=" + m.URL} }

// Set replaces the tasks.
func (m *ECS) Set(tasks ...Task) { m.locked(func() { m.tasks = slices.Clone(tasks) }) }

// DenyCluster refuses every call about one cluster.
func (m *ECS) DenyCluster(name string) { m.locked(func() { m.denied = name }) }

type ecsRequest struct {
	Cluster, ServiceName, Family, NextToken string
	MaxResults                              int
	Tasks, ContainerInstances, Include      []string
}

func (m *ECS) call(w http.ResponseWriter, r *http.Request) {
	var req ecsRequest
	err := json.NewDecoder(r.Body).Decode(&req)
	req.Cluster = path.Base(cmp.Or(req.Cluster, "default"))
	operation, targeted := strings.CutPrefix(r.Header.Get("X-Amz-Target"), "AmazonEC2ContainerServiceV20141113.")
	w.Header().Set("Content-Type", "application/x-amz-json-1.1")
	switch {
	case !targeted || r.Header.Get("Content-Type") != "application/x-amz-json-1.1":
		ecsError(w, "UnknownOperationException", "not a call of ECS")
	case signedFor(r, "ecs") == "":
		ecsError(w, "InvalidSignatureException", "the request is not signed for ECS")
	case err != nil, max(req.MaxResults, len(req.Tasks), len(req.ContainerInstances)) > 100, req.ServiceName != "" && req.Family != "":
		ecsError(w, "InvalidParameterException", "the request is outside the API's limits")
	case operation == "ListClusters":
		var arns []string
		for _, task := range m.tasks {
			arns = append(arns, ecsARN+"cluster/"+cmp.Or(task.Cluster, "default"))
		}
		slices.Sort(arns)
		m.list(w, "clusterArns", slices.Compact(arns), req)
	case req.Cluster == m.denied:
		ecsError(w, "AccessDeniedException", "not authorized to perform ecs:"+operation)
	case req.Cluster != "default" && !slices.ContainsFunc(m.tasks, func(t Task) bool { return t.Cluster == req.Cluster }):
		ecsError(w, "ClusterNotFoundException", "Cluster not found.")
	case operation == "ListTasks":
		m.listTasks(w, req)
	case operation == "DescribeTasks" && len(req.Tasks) > 0:
		var tasks []object
		for _, arn := range req.Tasks {
			if i, err := strconv.Atoi(path.Base(arn)); err == nil && i < len(m.tasks) {
				tasks = append(tasks, m.tasks[i].describe(arn, slices.Contains(req.Include, "TAGS")))
			}
		}
		writeJSON(w, object{"tasks": tasks})
	case operation == "DescribeContainerInstances" && len(req.ContainerInstances) > 0:
		var hosts []object
		for _, arn := range req.ContainerInstances {
			hosts = append(hosts, object{"containerInstanceArn": arn, "ec2InstanceId": path.Base(arn)})
		}
		writeJSON(w, object{"containerInstances": hosts})
	default:
		ecsError(w, "InvalidParameterException", "cannot answer "+operation)
	}
}

func (m *ECS) listTasks(w http.ResponseWriter, req ecsRequest) {
	arns := []string{}
	for i, task := range m.tasks {
		if cmp.Or(task.Cluster, "default") == req.Cluster &&
			cmp.Or(req.ServiceName, task.Service) == task.Service && cmp.Or(req.Family, task.Family) == task.Family {
			arns = append(arns, ecsARN+"task/"+req.Cluster+"/"+strconv.Itoa(i))
		}
	}
	if req.ServiceName != "" && len(arns) == 0 {
		ecsError(w, "ServiceNotFoundException", "Service not found.")
		return
	}
	m.list(w, "taskArns", arns, req)
}

func (m *ECS) list(w http.ResponseWriter, field string, arns []string, req ecsRequest) {
	arns, next := page(m.Server, arns, req.NextToken, cmp.Or(req.MaxResults, 100))
	reply := object{field: arns}
	if next != "" {
		reply["nextToken"] = next
	}
	writeJSON(w, reply)
}

func (t Task) describe(arn string, withTags bool) object {
	task := object{
		"taskArn": arn, "taskDefinitionArn": ecsARN + "task-definition/" + t.Family + ":1",
		"desiredStatus": "RUNNING", "lastStatus": cmp.Or(t.Status, "RUNNING"),
	}
	var tags, bindings []object
	for key, value := range t.Tags {
		tags = append(tags, object{"key": key, "value": value})
	}
	if withTags {
		task["tags"] = tags
	}
	if t.IP != "" {
		task["attachments"] = []object{{"type": "ElasticNetworkInterface", "details": []object{{"name": "privateIPv4Address", "value": t.IP}}}}
	}
	if t.InstanceID != "" {
		task["containerInstanceArn"] = ecsARN + "container-instance/" + t.InstanceID
	}
	for inside, outside := range t.Ports {
		bindings = append(bindings, object{"containerPort": inside, "hostPort": outside, "protocol": "tcp"})
	}
	task["containers"] = []object{{"networkBindings": bindings}}
	return task
}
