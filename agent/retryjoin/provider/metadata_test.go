package provider

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/cloudmock"
	"example.com/muster/agent/retryjoin/provider/aws"
	"example.com/muster/agent/retryjoin/provider/internal/restapi"
)

func TestAdvertiseOutlastsABusyMetadataService(t *testing.T) {
	cloudmock.Isolate(t)
	imds := instanceMetadata(t, cloudmock.Host{PrivateIP: "127.0.0.7", IPv6: "::7"})
	task := cloudmock.NewTaskMetadata(t, cloudmock.Container{NetworkMode: "host"})
	cloudmock.Setenv(t, task.Env()...)
	check := func(ctx context.Context, want ...string) {
		t.Helper()
		addr, _, err := aws.Advertise(ctx, "ecs")
		mentions(t, fmt.Sprint(addr, err), want...)
	}
	forIPv4 := func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/local-ipv4") }
	for _, status := range []int{429, 500} {
		task.FailNext(1, cloudmock.Fault{Status: status})
		check(t.Context(), "127.0.0.7 <nil>")
		imds.FailNext(1, cloudmock.Fault{Status: status}) // the token
		check(t.Context(), "127.0.0.7 <nil>")
		asked := 0
		imds.FailIf(func(r *http.Request) bool {
			if forIPv4(r) {
				asked++
			}
			return forIPv4(r) && asked == 1
		}, cloudmock.Fault{Status: status})
		check(t.Context(), "127.0.0.7 <nil>")
	}
	imds.FailIf(forIPv4, cloudmock.Fault{Status: 403})
	check(t.Context(), "invalid IP", "403")
	imds.Heal()
	imds.Set(cloudmock.Host{IPv6: "::7"})
	check(t.Context(), "::7 <nil>")

	ctx, stop := context.WithCancel(t.Context())
	asked := 0
	task.FailIf(func(*http.Request) bool {
		if asked++; asked == 2 {
			stop()
		}
		return true
	}, cloudmock.Fault{Status: 503})
	check(ctx, "invalid IP", "context canceled")
}

func TestATokenMayBeSlowButItsServiceNotSilent(t *testing.T) {
	entry, _ := oneInstance(t)
	slow := cloudmock.Fault{Delay: restapi.MetadataTimeout + 500*time.Millisecond}
	forToken := func(r *http.Request) bool {
		return strings.HasSuffix(r.URL.Path, "/token") && r.Header.Get("Metadata")+r.Header.Get("Metadata-Flavor")+r.Header.Get("Authorization") != ""
	}
	azure, stuck, silent := azureLogin(t), azureLogin(t), azureLogin(t)
	pod := cloudmock.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"AccessKeyId":"ASIAPOD","SecretAccessKey":"CANARY"}`)
	})
	cloudmock.Setenv(t, "AWS_CONTAINER_CREDENTIALS_FULL_URI="+pod.URL+"/token", "AWS_CONTAINER_AUTHORIZATION_TOKEN=proof")
	for _, m := range []*cloudmock.Server{azure, gceMetadata(t), pod} {
		m.FailIf(forToken, slow)
	}
	stuck.FailIf(forToken, cloudmock.Fault{Silent: true})
	silent.Fail(cloudmock.Fault{Silent: true})
	onAzure := "provider=azure tag_name=role tag_value=client endpoint=" + azureAPI(t, fleet()).URL + " metadata_endpoint="

	var all sync.WaitGroup
	for name, entry := range map[string]string{
		"azure": onAzure + azure.URL, "gce": "provider=gce tag_value=client endpoint=" + gceAPI(t, fleet()).URL, "aws": entry + " region=eu-west-1",
	} {
		all.Go(func() {
			t.Run(name, func(t *testing.T) {
				if _, err := parse(t, entry+" timeout=1m").Lookup(t.Context(), 8301); err != nil {
					t.Error(err)
				}
			})
		})
	}
	all.Go(func() {
		t.Run("stuck", func(t *testing.T) {
			fails(t, parse(t, onAzure+stuck.URL+" timeout=3s"), retryjoin.ReasonSourceFailed, "gave no token", "raise timeout=")
		})
	})
	all.Go(func() {
		t.Run("silent", func(t *testing.T) {
			fails(t, parse(t, onAzure+silent.URL+" timeout=1h"), retryjoin.ReasonMetadataUnreachable, "it is silent", "outside Azure")
		})
	})
	all.Wait()
}
