package cloudmock

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// Instance is an EC2 instance. State defaults to running.
type Instance struct {
	ID, State, VPC      string
	PrivateIP, PublicIP string
	IPv6                []string
	Tags                map[string]string
	// Managed hides it unless the call includes managed resources, as with ECS Managed Instances.
	Managed bool
}

// EC2 answers DescribeInstances. It checks a signature's scope, but not its value.
type EC2 struct {
	*Server
	instances     []Instance
	authorization string
}

// NewEC2 starts the mock.
func NewEC2(t testing.TB, instances ...Instance) *EC2 {
	m := &EC2{Server: newServer(t), instances: instances}
	m.refuse = func(w http.ResponseWriter, status int, message string) {
		codes := map[int]string{400: "InvalidParameterValue", 401: "AuthFailure", 403: "UnauthorizedOperation", 429: "RequestLimitExceeded"}
		code := cmp.Or(codes[status], "InternalError")
		if status == http.StatusTooManyRequests {
			status = http.StatusServiceUnavailable // as EC2 does
		}
		w.WriteHeader(status)
		fmt.Fprintf(w, "<Response><Errors><Error><Code>%s</Code><Message>", code)
		_ = xml.EscapeText(w, []byte(message))
		fmt.Fprint(w, "</Message></Error></Errors><RequestID>1</RequestID></Response>")
	}
	m.start(m.describeInstances, (*httptest.Server).Start)
	return m
}

// Env points the SDK at the mock, and nothing more: see StaticAWSEnv and IMDS for credentials.
func (m *EC2) Env() []string { return []string{"AWS_ENDPOINT_URL_EC2=" + m.URL} }

// StaticAWSEnv gives the SDK a region and credentials, and turns the metadata service off.
func StaticAWSEnv() []string {
	return []string{"AWS_REGION=eu-west-1", "AWS_ACCESS_KEY_ID=AKIAMOCK", "AWS_SECRET_ACCESS_KEY=mock-secret", "AWS_EC2_METADATA_DISABLED=true"}
}

// Set replaces the instances.
func (m *EC2) Set(instances ...Instance) { m.locked(func() { m.instances = slices.Clone(instances) }) }

// Authorization returns that header of the last answered request. It names the key and the region.
func (m *EC2) Authorization() (header string) {
	m.locked(func() { header = m.authorization })
	return header
}

func (m *EC2) describeInstances(w http.ResponseWriter, r *http.Request) {
	m.authorization = r.Header.Get("Authorization")
	if r.FormValue("Action") != "DescribeInstances" || signedFor(r, "ec2") == "" {
		m.refuse(w, http.StatusBadRequest, "not a DescribeInstances that is signed for EC2")
		return
	}
	size, _ := strconv.Atoi(r.Form.Get("MaxResults"))
	if r.Form.Has("MaxResults") && (size < 5 || size > 1000 || r.Form.Has("InstanceId.1")) {
		m.refuse(w, http.StatusBadRequest, "MaxResults must be from 5 to 1000, and cannot go with instance IDs")
		return
	}
	matches := slices.DeleteFunc(slices.Clone(m.instances), func(in Instance) bool {
		return in.Managed && r.Form.Get("IncludeManagedResources") != "true"
	})
	for i := 1; r.Form.Has(fmt.Sprintf("Filter.%d.Name", i)); i++ {
		name := r.Form.Get(fmt.Sprintf("Filter.%d.Name", i))
		if _, known := (Instance{}).field(name); !known {
			m.refuse(w, http.StatusBadRequest, "The filter '"+name+"' is invalid")
			return
		}
		matches = slices.DeleteFunc(matches, func(in Instance) bool {
			values, _ := in.field(name)
			for key, pattern := range r.Form {
				if strings.HasPrefix(key, fmt.Sprintf("Filter.%d.Value.", i)) && slices.ContainsFunc(values, func(value string) bool {
					ok, _ := path.Match(pattern[0], value)
					return ok
				}) {
					return false
				}
			}
			return true
		})
	}

	type item struct {
		ID        string    `xml:"instanceId"`
		State     string    `xml:"instanceState>name"`
		PrivateIP string    `xml:"privateIpAddress,omitempty"`
		PublicIP  string    `xml:"ipAddress,omitempty"`
		IPv6      []ipv6XML `xml:"networkInterfaceSet>item>ipv6AddressesSet>item"`
	}
	var reply struct {
		XMLName   xml.Name `xml:"DescribeInstancesResponse"`
		Items     []item   `xml:"reservationSet>item>instancesSet>item"`
		NextToken string   `xml:"nextToken,omitempty"`
	}
	matches, reply.NextToken = page(m.Server, matches, r.Form.Get("NextToken"), size)
	for _, in := range matches {
		it := item{ID: cmp.Or(in.ID, "i-"+in.PrivateIP), State: cmp.Or(in.State, "running"), PrivateIP: in.PrivateIP, PublicIP: in.PublicIP}
		for _, ip := range in.IPv6 {
			it.IPv6 = append(it.IPv6, ipv6XML{ip})
		}
		reply.Items = append(reply.Items, it)
	}
	_ = xml.NewEncoder(w).Encode(reply)
}

type ipv6XML struct {
	Address string `xml:"ipv6Address"`
}

// field returns what a filter is compared with.
func (in Instance) field(filter string) (values []string, known bool) {
	switch filter {
	case "instance-id":
		return []string{in.ID}, true
	case "instance-state-name":
		return []string{cmp.Or(in.State, "running")}, true
	case "vpc-id":
		return []string{in.VPC}, true
	}
	for key, value := range in.Tags {
		switch filter {
		case "tag-key":
			values = append(values, key)
		case "tag:" + key:
			values = append(values, value)
		}
	}
	return values, filter == "tag-key" || strings.HasPrefix(filter, "tag:")
}
