// Package hostapi serves /v1/agent/host, which describes the machine.
package hostapi

import (
	"net/http"
	"os"
	"runtime"
	"time"

	"example.com/muster/agent/httpapi"
	"example.com/muster/internal/acl"
)

// report has the main fields of Consul's. A part that could not be collected is nil, and Errors says why.
type report struct {
	Memory *memory
	CPU    []cpu
	Host   host
	Disk   *disk
	// CollectionTime is in nanoseconds since 1970.
	CollectionTime int64
	Errors         []string
}

// usage is in bytes.
type usage struct {
	Total       uint64  `json:"total"`
	Free        uint64  `json:"free"`
	Used        uint64  `json:"used"`
	UsedPercent float64 `json:"usedPercent"`
}

func usageOf(total, free, used uint64) usage {
	return usage{Total: total, Free: free, Used: used, UsedPercent: 100 * float64(used) / float64(max(total, 1))}
}

type memory struct {
	usage
	Available uint64 `json:"available"`
}

type disk struct {
	Path string `json:"path"`
	usage
}

type cpu struct {
	CPU       int    `json:"cpu"`
	ModelName string `json:"modelName"`
}

type host struct {
	Hostname      string `json:"hostname"`
	OS            string `json:"os"`
	KernelArch    string `json:"kernelArch,omitempty"`
	KernelVersion string `json:"kernelVersion,omitempty"`
	// Uptime is in seconds.
	Uptime int64 `json:"uptime,omitempty"`
}

// Route returns the route.
func Route() httpapi.Route {
	return httpapi.Route{
		Method: http.MethodGet, Path: "/v1/agent/host", Access: httpapi.Needs(acl.Read(acl.Operator, "")),
		Handle: func(c *httpapi.Call) error { return httpapi.SendJSON(c, collect()) },
	}
}

func collect() *report {
	r := &report{Host: host{OS: runtime.GOOS}, CPU: make([]cpu, runtime.NumCPU()), CollectionTime: time.Now().UnixNano()}
	for i := range r.CPU {
		r.CPU[i].CPU = i
	}
	var err error
	r.Host.Hostname, err = os.Hostname()
	for _, err := range append(r.addSystem(), err) {
		if err != nil {
			r.Errors = append(r.Errors, err.Error())
		}
	}
	return r
}
