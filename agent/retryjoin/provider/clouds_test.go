package provider

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/cloudmock"
)

func fleet() []machine {
	return []machine{
		running("127.0.0.1"),
		{ip: "127.0.0.2", role: "server", zone: "west-a", stopped: true},
		{ip: "127.0.0.3", role: "client", zone: "west-a"},
		{ip: "127.0.0.4", role: "server", zone: "northwest-a"},
	}
}

const fleetServers = "127.0.0.1:8301 127.0.0.4:8301"

func TestDigitalOceanAndHetzner(t *testing.T) {
	cloudmock.Isolate(t)
	cloudmock.Setenv(t, "DIGITALOCEAN_TOKEN="+canary, "HCLOUD_TOKEN="+canary)
	for place, entry := range map[string]string{
		" region=west-a":   "provider=digitalocean tag_name=server endpoint=" + digitalOceanAPI(t, fleet()).URL + "/v2/",
		" location=west-a": "provider=hcloud label_selector=role=server endpoint=" + hetznerAPI(t, fleet()).URL + "/v1",
	} {
		finds(t, parse(t, entry), fleetServers, "status is off")
		finds(t, parse(t, entry+place), "127.0.0.1:8301", "status is off")
		finds(t, parse(t, entry+" address_type=public_v4"), "127.9.9.9:8301", "status is off")
		finds(t, parse(t, entry+" address_type=public_v6"), "[2001:db8::1]:8301", "status is off")
	}
}

func TestMistakesAreAnsweredWithTheRightSpelling(t *testing.T) {
	cloudmock.Isolate(t)
	for entry, want := range map[string]string{
		"provider=hcloud":     "add api_token=, api_token_file= or api_token_env=, or set HCLOUD_TOKEN",
		"provider=hetzner":    `did you mean "hcloud"?`,
		"provider=Kubernetes": `did you mean "k8s"?`,
		"provider=ecs":        `did you mean "aws service=ecs"?`,
	} {
		_, err := retryjoin.NewRegistry(All()...).Parse(entry)
		mentions(t, fmt.Sprint(err), want)
	}
}

func TestEndlessPagesEnd(t *testing.T) {
	cloudmock.Isolate(t)
	m := cloudmock.Serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"meta":{"pagination":{"next_page":2}}}`) })
	fails(t, parse(t, "provider=hcloud api_token=x endpoint="+m.URL), retryjoin.ReasonSourceFailed, "same page")
}

func TestGCESelection(t *testing.T) {
	cloudmock.Isolate(t)
	gceMetadata(t)
	entry := "provider=gce endpoint=" + gceAPI(t, fleet()).URL
	finds(t, parse(t, entry+" tag_value=server"), fleetServers, "TERMINATED")
	finds(t, parse(t, entry+" tag_value=server zone_pattern=west-.*"), "127.0.0.1:8301", "TERMINATED")
	finds(t, parse(t, entry+" label_key=role label_value=client"), "127.0.0.3:8301")
	fails(t, parse(t, entry+" tag_value=server label_key=role label_value=client"), retryjoin.ReasonNoAddresses, "project proj", "label_value=client")
}

func TestGCEFailures(t *testing.T) {
	cloudmock.Isolate(t)
	lookup := func(status int, body string) *retryjoin.Source {
		return parse(t, "provider=gce tag_value=a endpoint="+cloudmock.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(status)
			fmt.Fprint(w, body)
		}).URL)
	}
	fails(t, lookup(200, "{}"), retryjoin.ReasonMetadataUnreachable, "credentials_file")
	metadata := gceMetadata(t)
	fails(t, lookup(403, `{"error":{"message":"Quota exceeded","errors":[{"reason":"rateLimitExceeded"}]}}`), retryjoin.ReasonThrottled, "Quota exceeded")
	found, _ := fails(t, lookup(200, `{"unreachables":["zones/b"],"items":{"zones/a":{"instances":[
		{"status":"RUNNING","tags":{"items":["a"]},"networkInterfaces":[{"networkIP":"127.0.0.1"}]}]}}}`), retryjoin.ReasonSourceFailed, "could not list b")
	if len(found.Addrs) != 1 {
		t.Errorf("one zone's failure left %v", found.Addrs)
	}
	metadata.Fail(cloudmock.Fault{Status: 404})
	fails(t, lookup(200, "{}"), retryjoin.ReasonNoCredentials, "no service account")
}

func TestGCEServiceAccountKey(t *testing.T) {
	cloudmock.Isolate(t)
	key, err := rsa.GenerateKey(rand.Reader, 1024)
	if err != nil {
		t.Fatal(err)
	}
	login := cloudmock.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.Count(r.FormValue("assertion"), ".") == 2 {
			issueToken(w)
		}
	})
	path := tempFile(t, fmt.Sprintf("\ufeff"+`{"type":"service_account","project_id":"proj","client_email":"a@b.test","token_uri":%q,"private_key":%q}`,
		login.URL, pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})))
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", path)
	source := parse(t, "provider=gce tag_value=client endpoint="+gceAPI(t, fleet()).URL)

	login.FailNext(1, cloudmock.Fault{Status: 400})
	fails(t, source, retryjoin.ReasonAccessDenied, "still valid")
	finds(t, source, "127.0.0.3:8301")
	finds(t, source, "127.0.0.3:8301")
	if login.Requests() != 2 {
		t.Errorf("%d logins, want the token kept", login.Requests())
	}
	writeFile(t, path, `{"private_key": CANARY`)
	fails(t, source, retryjoin.ReasonNoCredentials, "not a Google credentials file")
}

func TestAzureSelection(t *testing.T) {
	cloudmock.Isolate(t)
	api := azureAPI(t, fleet())
	entry := "provider=azure endpoint=" + api.URL + azureSecretKeys(azureLogin(t))
	finds(t, parse(t, entry+" resource_group=rg vm_scale_set=set"), "127.0.0.1:8301 127.0.0.3:8301 127.0.0.4:8301", "deallocated")
	byTag := parse(t, entry+" tag_name=role tag_value=server")
	finds(t, byTag, fleetServers, "deallocated")
	finds(t, parse(t, entry+" resource_group=rg tag_name=role tag_value=server"), fleetServers, "deallocated")

	// A role that was written for go-discover reads interfaces only.
	api.FailIf(func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, "/virtualMachines") }, cloudmock.Fault{Status: 403})
	mentions(t, finds(t, byTag, "127.0.0.1:8301 127.0.0.2:8301 127.0.0.4:8301").Query, "Microsoft.Compute/virtualMachines/read")
}

func TestAzureLogins(t *testing.T) {
	cloudmock.Isolate(t)
	login := azureLogin(t)
	entry := "provider=azure tag_name=role tag_value=client endpoint=" + azureAPI(t, fleet()).URL
	const want = "127.0.0.3:8301"

	t.Run("secret", func(t *testing.T) {
		cloudmock.Setenv(t, "ARM_SUBSCRIPTION_ID=sub", "ARM_TENANT_ID=tenant", "ARM_CLIENT_ID=client", "AZURE_AUTHORITY_HOST="+login.URL)
		for _, quote := range []string{"", `"`, "'"} {
			finds(t, parse(t, entry+" secret_access_key="+quote+azureSecret+quote), want)
		}
		t.Setenv("ARM_CLIENT_SECRET", "CANARY-expired")
		fails(t, parse(t, entry), retryjoin.ReasonAccessDenied, "AADSTS7000215", "secret_access_key")
	})
	t.Run("workload identity", func(t *testing.T) {
		cloudmock.Setenv(t, "AZURE_TENANT_ID=tenant", "AZURE_CLIENT_ID=client", "AZURE_AUTHORITY_HOST="+login.URL,
			"AZURE_FEDERATED_TOKEN_FILE="+tempFile(t, azureSecret))
		finds(t, parse(t, entry+" subscription_id=sub"), want)
	})
	t.Run("app service", func(t *testing.T) {
		cloudmock.Setenv(t, "IDENTITY_ENDPOINT="+login.URL+"/app-service", "IDENTITY_HEADER=proof")
		finds(t, parse(t, entry+" subscription_id=sub"), want)
	})
	t.Run("managed identity", func(t *testing.T) {
		fails(t, parse(t, entry), retryjoin.ReasonMetadataUnreachable, "outside Azure")
		source := parse(t, entry+" metadata_endpoint="+login.URL)
		login.FailNext(1, cloudmock.Fault{Status: 400})
		fails(t, source, retryjoin.ReasonNoCredentials, "managed identity")
		login.FailNext(1, cloudmock.Fault{Status: 410})
		fails(t, source, retryjoin.ReasonMetadataUnreachable, "while it updates")
		finds(t, source, want)
	})
}

func TestTokensStayWithTheirEndpoint(t *testing.T) {
	cloudmock.Isolate(t)
	other := wordsAPI(t, nil)
	links := cloudmock.Serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"nextLink":%q}`, other.URL) })
	fails(t, parse(t, "provider=azure tag_name=a tag_value=b endpoint="+links.URL+azureSecretKeys(azureLogin(t))), retryjoin.ReasonSourceFailed, "leads away")
	redirects := cloudmock.Serve(t, http.RedirectHandler(other.URL, http.StatusFound).ServeHTTP)
	fails(t, parse(t, "provider=http bearer_token="+canary+" url="+redirects.URL), retryjoin.ReasonSourceFailed, "final URL")
	if other.Requests() != 0 {
		t.Error("a request went to the other server")
	}
}
