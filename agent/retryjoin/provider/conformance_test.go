package provider

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/cloudmock"
)

// subject is a provider with a mock that lists the given addresses, two to a page.
type subject struct {
	name string
	// permission is what a refusal must name. It is empty where refusals cannot be told apart.
	permission string
	// program marks a source that passes on no HTTP headers.
	program bool
	start   func(t *testing.T, ips []string) (entry string, mock *cloudmock.Server)
}

func subjects() []subject {
	const awsKeys = "provider=aws region=eu-west-1 access_key_id=CANARYID secret_access_key=" + canary
	return []subject{
		{name: "ec2", permission: "ec2:DescribeInstances", start: func(t *testing.T, ips []string) (string, *cloudmock.Server) {
			m := cloudmock.NewEC2(t, each(ips, func(ip string) cloudmock.Instance {
				return cloudmock.Instance{PrivateIP: ip, Tags: tags{"k": "v"}}
			})...)
			return awsKeys + " tag_key=k tag_value=v endpoint=" + m.URL, m.Server
		}},
		{name: "ecs", permission: "ecs:ListTasks", start: func(t *testing.T, ips []string) (string, *cloudmock.Server) {
			m := cloudmock.NewECS(t, each(ips, func(ip string) cloudmock.Task { return cloudmock.Task{IP: ip} })...)
			return awsKeys + " service=ecs ecs_cluster=default endpoint=" + m.URL, m.Server
		}},
		{name: "k8s", permission: "list on pods", start: func(t *testing.T, ips []string) (string, *cloudmock.Server) {
			m := cloudmock.NewKubernetes(t, each(ips, func(ip string) cloudmock.Pod { return cloudmock.Pod{IP: ip} })...)
			m.SetToken(canary)
			return "provider=k8s kubeconfig='" + m.Kubeconfig("") + "'", m.Server
		}},
		{name: "azure", permission: "Microsoft.Network/networkInterfaces/read", start: func(t *testing.T, ips []string) (string, *cloudmock.Server) {
			m := azureAPI(t, each(ips, running))
			return "provider=azure tag_name=role tag_value=server endpoint=" + m.URL + azureSecretKeys(azureLogin(t)), m
		}},
		{name: "gce", permission: "compute.instances.list", start: func(t *testing.T, ips []string) (string, *cloudmock.Server) {
			gceMetadata(t)
			m := gceAPI(t, each(ips, running))
			return "provider=gce tag_value=server endpoint=" + m.URL, m
		}},
		{name: "digitalocean", permission: "droplet:read", start: func(t *testing.T, ips []string) (string, *cloudmock.Server) {
			m := digitalOceanAPI(t, each(ips, running))
			return "provider=digitalocean tag_name=server api_token=" + canary + " endpoint=" + m.URL, m
		}},
		{name: "hcloud", permission: "Read permission", start: func(t *testing.T, ips []string) (string, *cloudmock.Server) {
			m := hetznerAPI(t, each(ips, running))
			return "provider=hcloud label_selector=role=server api_token_file='" + tempFile(t, canary+"\r\n") + "' endpoint=" + m.URL, m
		}},
		{name: "http", permission: "bearer_token", start: func(t *testing.T, ips []string) (string, *cloudmock.Server) {
			t.Setenv("LIST_TOKEN", canary)
			m := cloudmock.Serve(t, authorized(func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(ips) }))
			return "provider=http bearer_token_env=LIST_TOKEN url=" + m.URL + "/servers?key=CANARY2", m
		}},
		{name: "discover", permission: "list machines", program: true, start: func(t *testing.T, ips []string) (string, *cloudmock.Server) {
			m := wordsAPI(t, ips)
			playDiscover(t, "relay "+m.URL)
			return "provider=linode tag_name=server api_token=" + canary, m
		}},
		{name: "exec", program: true, start: func(t *testing.T, ips []string) (string, *cloudmock.Server) {
			m := wordsAPI(t, ips)
			return "exec='" + play(t, "relay "+m.URL) + "' --token " + canary, m
		}},
	}
}

func wordsAPI(t *testing.T, ips []string) *cloudmock.Server {
	return cloudmock.Serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, strings.Join(ips, " ")) })
}

func TestConformance(t *testing.T) {
	ips := []string{"127.0.0.1", "127.0.0.2", "127.0.0.3", "127.0.0.4", "127.0.0.5"}
	all := strings.Join(ips, ":8301 ") + ":8301"
	for _, s := range subjects() {
		run := func(name string, ips []string, test func(t *testing.T, entry string, mock *cloudmock.Server)) {
			t.Run(s.name+"/"+name, func(t *testing.T) {
				cloudmock.Isolate(t)
				entry, mock := s.start(t, ips)
				mock.SetPageSize(2)
				test(t, entry, mock)
			})
		}
		run("pages", ips, func(t *testing.T, entry string, mock *cloudmock.Server) {
			source := parse(t, entry)
			if mock.Requests() != 0 {
				t.Error("parsing used the network")
			}
			finds(t, source, all)
		})
		run("empty", []string{}, func(t *testing.T, entry string, _ *cloudmock.Server) {
			fails(t, parse(t, entry), retryjoin.ReasonNoAddresses)
		})
		run("failures", ips, func(t *testing.T, entry string, mock *cloudmock.Server) {
			source := parse(t, entry)
			for fault, want := range map[cloudmock.Fault]retryjoin.Reason{
				{Status: 401}:                retryjoin.ReasonAccessDenied,
				{Status: 403}:                retryjoin.ReasonAccessDenied,
				{Status: 429, RetryAfter: 7}: retryjoin.ReasonThrottled,
				{Status: 500}:                retryjoin.ReasonSourceFailed,
				{Status: 503}:                retryjoin.ReasonSourceFailed,
				{CutOff: true}:               retryjoin.ReasonSourceFailed,
			} {
				var words []string
				if s.permission == "" {
					want = retryjoin.ReasonSourceFailed
				} else if want == retryjoin.ReasonAccessDenied {
					words = []string{s.permission}
				}
				if fault.Status != 0 && s.name != "exec" {
					words = append(words, "refused the caller") // the API's own message, from its own format
				}
				mock.Fail(fault)
				before := mock.Requests()
				found, failure := fails(t, source, want, words...)
				if len(found.Addrs) > 0 || mock.Requests() != before+1 {
					t.Errorf("%+v: found %v in %d requests, want nothing in one", fault, found.Addrs, mock.Requests()-before)
				}
				if !s.program && failure.RetryAfter != time.Duration(fault.RetryAfter)*time.Second {
					t.Errorf("%+v: RetryAfter is %v", fault, failure.RetryAfter)
				}
			}
			mock.Heal()
			finds(t, source, all)
		})
		run("cancellation", ips, func(t *testing.T, entry string, mock *cloudmock.Server) {
			ctx, cancel := context.WithCancel(t.Context())
			mock.FailIf(func(*http.Request) bool { cancel(); return true }, cloudmock.Fault{Silent: true})
			source := parse(t, entry)
			if _, err := source.Lookup(ctx, 8301); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v", err)
			}
			// A provider that ignored the cancellation would still be running, and block this.
			mock.Heal()
			finds(t, source, all)
		})
		run("deadline", ips, func(t *testing.T, entry string, mock *cloudmock.Server) {
			mock.Fail(cloudmock.Fault{Silent: true})
			_, err := parse(t, "timeout=100ms "+entry).Lookup(t.Context(), 8301)
			if !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v", err)
			}
			keepsSecrets(t, fmt.Sprint(err))
		})
		run("port", ips[:1], func(t *testing.T, entry string, _ *cloudmock.Server) {
			finds(t, parse(t, "port=9301 "+entry), "127.0.0.1:9301")
		})
	}
}

// A new key must be judged before it can be used through the HTTP API.
func TestKeysOpenToTheAPI(t *testing.T) {
	harmless := strings.Fields(`service region tag_key tag_value tag_name tag: filter: asg addr_type address_type dual_stack
		ecs_cluster ecs_service ecs_family resource_group vm_scale_set subscription_id tenant_id client_id msft_telemetry_opt_in
		project_name label_key label_value zone_pattern label_selector field_selector location namespace host_network domain proto`)
	for _, spec := range All() {
		for _, key := range spec.Keys {
			if !spec.Local && !key.Local && !key.Secret && !slices.Contains(harmless, key.Name) {
				t.Errorf("provider=%s: %s is open to the API", spec.Name, key.Name)
			}
		}
	}
	for _, entry := range []string{"provider=file path=x", "provider=mdns service=x", "provider=http url=http://127.0.0.1"} {
		if _, err := retryjoin.NewRegistry(All()...).ParseRemote(entry); !errors.Is(err, retryjoin.ErrLocalOnly) {
			t.Errorf("%s: got %v", entry, err)
		}
	}
}

func TestMistakesAreRefusedAtLoad(t *testing.T) {
	cloudmock.Isolate(t)
	t.Setenv("PATH", t.TempDir())
	for entry, want := range map[string]string{
		"provider=aws tag_name=x":                                     `"tag_key"`,
		"provider=aws":                                                "merge the items",
		"provider=aws tag_value=x":                                    "needs tag_key",
		"provider=aws asg=x region=example.test/":                     "region must be",
		"provider=aws asg=x access_key_id=CANARY":                     "both",
		"provider=aws asg=x service=ecs":                              "cannot be used with",
		"provider=aws ecs_cluster=x":                                  "need service=ecs",
		"provider=aws filter:instance-state-name=stopped":             "only running",
		"provider=aws asg=x ec2_endpoint=http://127.0.0.1":            "needs service=ecs",
		"provider=aws service=ecs ec2_endpoint=localhost":             "must be a URL",
		"provider=aws asg=x endpoint=localhost:4566":                  "must be a URL",
		"provider=k8s host_network=maybe":                             "true or false",
		"provider=k8s namespace=../secrets":                           "namespace must be",
		"provider=k8s label_selector='a in b'":                        "label_selector",
		"provider=azure tag_key=a tag_value=b":                        `"tag_name"`,
		"provider=azure tag_name=a":                                   "either",
		"provider=azure vm_scale_set=a":                               "either",
		"provider=gce":                                                "say which",
		"provider=gce label_key=a":                                    "go together",
		"provider=gce tag_value=a zone_pattern=(":                     "regular expression",
		"provider=digitalocean tag_name=a":                            "DIGITALOCEAN_TOKEN",
		"provider=http url=ftp://u:CANARY@127.0.0.1":                  "must be a URL",
		"provider=srv service=a":                                      "domain is required",
		"provider=aliyun region=a secret_access_key=CANARY":           `"access_key_secret"`,
		"provider=vsphere tag_name=a category_name=b password=CANARY": "go install github.com/hashicorp/go-discover/cmd/discover",
	} {
		_, err := retryjoin.NewRegistry(All()...).Parse(entry)
		mentions(t, fmt.Sprint(err), want)
		keepsSecrets(t, fmt.Sprint(err))
	}
}

type tags = map[string]string

func each[T, U any](items []T, convert func(T) U) []U {
	converted := []U{}
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}
