package provider

import (
	"os"
	"testing"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/cloudmock"
)

func TestAWSAssumesARoleInTheRegionFromMetadata(t *testing.T) {
	const role = "arn:aws:iam::123456789012:role/join"
	for action, setUp := range map[string]func(*testing.T){
		"AssumeRole": func(t *testing.T) {
			writeFile(t, os.Getenv("AWS_CONFIG_FILE"), "[default]\ncredential_source=Ec2InstanceMetadata\nrole_arn="+role)
		},
		"AssumeRoleWithWebIdentity": func(t *testing.T) {
			cloudmock.Setenv(t, "AWS_ROLE_ARN="+role, "AWS_WEB_IDENTITY_TOKEN_FILE="+tempFile(t, canary))
		},
	} {
		t.Run(action, func(t *testing.T) {
			entry, api := oneInstance(t)
			instanceMetadata(t, cloudmock.Host{Region: "us-east-2", Role: "servers"})
			sts := cloudmock.NewSTS(t)
			cloudmock.Setenv(t, sts.Env()...)
			setUp(t)
			source := parse(t, entry)
			sts.FailNext(1, cloudmock.Fault{Status: 403})
			fails(t, source, retryjoin.ReasonAccessDenied, "sts:"+action, "trust policy")
			finds(t, source, "127.0.0.1:8301")
			mentions(t, api.Authorization(), cloudmock.AssumedKeyID, "/us-east-2/ec2/")
		})
	}
}

func TestECSEndpointIsNotEC2s(t *testing.T) {
	api := ecsWith(t, cloudmock.Task{InstanceID: "i-1"})
	hosts := cloudmock.NewEC2(t, cloudmock.Instance{ID: "i-1", PrivateIP: "127.0.0.1"})
	entry := "provider=aws service=ecs endpoint=" + api.URL
	cloudmock.Setenv(t, hosts.Env()...)
	finds(t, parse(t, entry), "127.0.0.1:8301")
	t.Setenv("AWS_ENDPOINT_URL_EC2", "http://127.0.0.1:0")
	finds(t, parse(t, entry+" ec2_endpoint="+hosts.URL), "127.0.0.1:8301")
}

func TestManagedInstancesAreFound(t *testing.T) {
	ecsWith(t, cloudmock.Task{InstanceID: "i-1"})
	cloudmock.Setenv(t, cloudmock.NewEC2(t, cloudmock.Instance{ID: "i-1", PrivateIP: "127.0.0.1", Managed: true, Tags: tags{"k": "v"}}).Env()...)
	finds(t, parse(t, "provider=aws service=ecs"), "127.0.0.1:8301")
	finds(t, parse(t, "provider=aws tag:k=v"), "127.0.0.1:8301")
}
