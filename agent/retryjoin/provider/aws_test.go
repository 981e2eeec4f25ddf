package provider

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"testing"

	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/cloudmock"
	"example.com/muster/agent/retryjoin/provider/aws"
)

func oneInstance(t *testing.T) (entry string, api *cloudmock.EC2) {
	cloudmock.Isolate(t)
	api = cloudmock.NewEC2(t, cloudmock.Instance{PrivateIP: "127.0.0.1", Tags: tags{"k": "v"}})
	cloudmock.Setenv(t, api.Env()...)
	return "provider=aws tag_key=k tag_value=v", api
}

func instanceMetadata(t *testing.T, host cloudmock.Host) *cloudmock.IMDS {
	imds := cloudmock.NewIMDS(t, host)
	cloudmock.Setenv(t, imds.Env()...)
	return imds
}

func TestEC2Selection(t *testing.T) {
	_, api := oneInstance(t)
	cloudmock.Setenv(t, cloudmock.StaticAWSEnv()...)
	api.Set(
		cloudmock.Instance{PrivateIP: "127.0.0.1", PublicIP: "127.9.0.1", VPC: "vpc-1", Tags: tags{"app": "db", "env": "prod"}},
		cloudmock.Instance{PrivateIP: "127.0.0.2", IPv6: []string{"::1", "::2"}, VPC: "vpc-2", Tags: tags{"app": "db", "env": "a test"}},
		cloudmock.Instance{PrivateIP: "127.0.0.3", VPC: "vpc-3", Tags: tags{"env": "prod", "aws:autoscaling:groupName": "ecs_cluster"}},
		cloudmock.Instance{PrivateIP: "127.0.0.4", State: "stopped", Tags: tags{"app": "db", "env": "prod"}},
	)
	for keys, want := range map[string]string{
		"tag_key=app tag_value=db tag:env=prod":                   "127.0.0.1:8301",
		"tag:app=db tag:env='a test'":                             "127.0.0.2:8301",
		"tag_key=app":                                             "127.0.0.1:8301 127.0.0.2:8301",
		"filter:vpc-id=vpc-1,vpc-3":                               "127.0.0.1:8301 127.0.0.3:8301",
		"asg=ecs_cluster":                                         "127.0.0.3:8301",
		"tag_key=aws:autoscaling:groupName tag_value=ecs_cluster": "127.0.0.3:8301",
		"asg=ecs_cluster dual_stack=true":                         "127.0.0.3:8301",
	} {
		finds(t, parse(t, "provider=aws "+keys), want)
	}
	finds(t, parse(t, "provider=aws tag:app=db addr_type=public_v4"), "127.9.0.1:8301", "no public_v4")
	finds(t, parse(t, "provider=aws tag:app=db addr_type=public_v6"), "[::1]:8301 [::2]:8301", "no public_v6")
	fails(t, parse(t, "provider=aws tag:app=web"), retryjoin.ReasonNoAddresses, "tag:app=web", "eu-west-1")
	fails(t, parse(t, "provider=aws filter:nonsense=1"), retryjoin.ReasonSourceFailed, "'nonsense' is invalid")
	fails(t, parse(t, "provider=aws asg=a endpoint=http://127.0.0.1:0"), retryjoin.ReasonSourceFailed, "127.0.0.1:0")
}

func TestAWSRegionOrder(t *testing.T) {
	entry, api := oneInstance(t)
	cloudmock.Setenv(t, "AWS_ACCESS_KEY_ID=id", "AWS_SECRET_ACCESS_KEY=secret")
	uses := func(entry, region string) {
		t.Helper()
		finds(t, parse(t, entry), "127.0.0.1:8301")
		mentions(t, api.Authorization(), "/"+region+"/ec2/")
	}
	fails(t, parse(t, entry), retryjoin.ReasonSourceFailed, "set region=")
	imds := instanceMetadata(t, cloudmock.Host{Region: "us-east-1"})
	uses(entry, "us-east-1")
	asked := imds.Requests()

	task := cloudmock.NewTaskMetadata(t, cloudmock.Container{Region: "us-east-2"})
	cloudmock.Setenv(t, task.Env()...)
	uses(entry, "us-east-2")
	writeFile(t, os.Getenv("AWS_CONFIG_FILE"), "[default]\nregion=us-west-1\n[profile other]\nregion=us-west-2\naws_access_key_id=id\naws_secret_access_key=secret\n")
	uses(entry, "us-west-1")
	uses(entry+" profile=other", "us-west-2")
	t.Setenv("AWS_REGION", "eu-west-1")
	uses(entry, "eu-west-1")
	uses(entry+" region=eu-west-2", "eu-west-2")
	if imds.Requests() != asked || task.Requests() != 1 {
		t.Error("metadata was asked for a region that was known")
	}
}

func TestAWSInstanceRole(t *testing.T) {
	entry, api := oneInstance(t)
	source := parse(t, entry+" region=eu-west-1")
	fails(t, source, retryjoin.ReasonNoCredentials, "IAM role")
	imds := instanceMetadata(t, cloudmock.Host{})
	fails(t, source, retryjoin.ReasonNoCredentials, "IAM role")

	imds.Set(cloudmock.Host{Role: "servers"})
	finds(t, source, "127.0.0.1:8301")
	mentions(t, api.Authorization(), cloudmock.RoleKeyID)
	asked := imds.Requests()
	finds(t, source, "127.0.0.1:8301")
	if imds.Requests() != asked {
		t.Error("the role's credentials were not kept")
	}
}

func TestAWSTaskRole(t *testing.T) {
	entry, api := oneInstance(t)
	endpoint := cloudmock.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"AccessKeyId":"ASIATASK","SecretAccessKey":"CANARY"}`)
	})
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", "http://127.0.0.1:0")
	source := parse(t, entry+" region=eu-west-1")
	fails(t, source, retryjoin.ReasonMetadataUnreachable, "ECS agent")
	t.Setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", endpoint.URL)
	finds(t, source, "127.0.0.1:8301")
	mentions(t, api.Authorization(), "ASIATASK")
}

func TestAWSSilentMetadata(t *testing.T) {
	for name, keys := range map[string]string{"region": "", "credentials": " region=eu-west-1"} {
		t.Run(name, func(t *testing.T) {
			entry, api := oneInstance(t)
			imds := instanceMetadata(t, cloudmock.Host{Region: "eu-west-1", Role: "servers"})
			imds.Fail(cloudmock.Fault{Silent: true})
			source := parse(t, entry+keys+" timeout=1h")
			fails(t, source, retryjoin.ReasonMetadataUnreachable, "unreachable")
			if imds.Requests() > 2 || api.Requests() > 0 {
				t.Errorf("%d requests for metadata and %d to the API", imds.Requests(), api.Requests())
			}
			imds.Heal()
			finds(t, source, "127.0.0.1:8301")
		})
	}
}

func TestAWSHopLimit(t *testing.T) {
	entry, _ := oneInstance(t)
	instanceMetadata(t, cloudmock.Host{Role: "servers"}).DropTokens()
	fails(t, parse(t, entry+" region=eu-west-1"), retryjoin.ReasonMetadataUnreachable, "hop limit", "token never arrives")
}

func ecsWith(t *testing.T, tasks ...cloudmock.Task) *cloudmock.ECS {
	cloudmock.Isolate(t)
	api := cloudmock.NewECS(t, tasks...)
	cloudmock.Setenv(t, append(api.Env(), cloudmock.StaticAWSEnv()...)...)
	return api
}

func TestECSWithManyTasks(t *testing.T) {
	var tasks []cloudmock.Task
	for i := range 250 {
		tasks = append(tasks, cloudmock.Task{IP: fmt.Sprintf("127.0.1.%d", i+1), Tags: tags{"k": "v"}})
	}
	ecsWith(t, tasks...) // it refuses to describe more than 100 at once
	cloudmock.Setenv(t, append(cloudmock.NewTaskMetadata(t, cloudmock.Container{Region: "ap-south-1"}).Env(), "AWS_REGION=")...)
	found, err := parse(t, "provider=aws service=ecs tag_key=k tag_value=v").Lookup(t.Context(), 8301)
	if err != nil || len(found.Addrs) != 250 {
		t.Errorf("found %d: %v", len(found.Addrs), err)
	}
	mentions(t, found.Query, "ap-south-1")
}

func TestECSSelection(t *testing.T) {
	api := ecsWith(t,
		cloudmock.Task{Cluster: "a", Service: "servers", Family: "one", IP: "127.0.0.1", Tags: tags{"k": "v"}},
		cloudmock.Task{Cluster: "a", Service: "servers", Family: "two", IP: "127.0.0.2", Tags: tags{"k": "w"}},
		cloudmock.Task{Cluster: "b", Family: "one", IP: "127.0.0.3"},
		cloudmock.Task{Cluster: "c", IP: "127.0.0.4", Status: "DEACTIVATING"},
		cloudmock.Task{Cluster: "c", Status: "PROVISIONING"},
	)
	api.SetPageSize(1)
	const entry = "provider=aws service=ecs "
	for keys, want := range map[string]string{
		"ecs_cluster=b":                      "127.0.0.3:8301",
		"ecs_family=one":                     "127.0.0.1:8301 127.0.0.3:8301",
		"ecs_service=servers":                "127.0.0.1:8301 127.0.0.2:8301",
		"ecs_service=servers ecs_family=two": "127.0.0.2:8301",
		"tag:k=v":                            "127.0.0.1:8301",
	} {
		finds(t, parse(t, entry+keys), want)
	}
	finds(t, parse(t, entry), "127.0.0.1:8301 127.0.0.2:8301 127.0.0.3:8301", "stopping", "no address yet")
	fails(t, parse(t, entry+"ecs_cluster=b ecs_service=servers"), retryjoin.ReasonSourceFailed, "Service not found")

	api.DenyCluster("a")
	if found, _ := fails(t, parse(t, entry), retryjoin.ReasonAccessDenied, "cluster a", "ecs:ListTasks"); len(found.Addrs) != 1 {
		t.Errorf("one cluster's error left %v", found.Addrs)
	}
}

func TestECSBridgeAndHostMode(t *testing.T) {
	ecsWith(t,
		cloudmock.Task{InstanceID: "i-1", Ports: map[int]int{8300: 18300, 8301: 18301, 9301: 19301}},
		cloudmock.Task{InstanceID: "i-1", Ports: map[int]int{8301: 28301}},
		cloudmock.Task{InstanceID: "i-2"},
		cloudmock.Task{InstanceID: "i-2", Status: "PENDING"},
		cloudmock.Task{InstanceID: "i-gone"},
	)
	hosts := cloudmock.NewEC2(t, cloudmock.Instance{ID: "i-1", PrivateIP: "127.0.0.1"}, cloudmock.Instance{ID: "i-2", PrivateIP: "127.0.0.2"})
	cloudmock.Setenv(t, hosts.Env()...)
	const entry = "provider=aws service=ecs"
	finds(t, parse(t, entry), "127.0.0.1:18301 127.0.0.1:28301 127.0.0.2:8301", "starting", "container instance")
	finds(t, parse(t, entry+" port=9301"), "127.0.0.1:19301 127.0.0.2:9301", "starting", "container instance", "no TCP port 9301")
	hosts.Fail(cloudmock.Fault{Status: 403})
	fails(t, parse(t, entry), retryjoin.ReasonAccessDenied, "ec2:DescribeInstances")
}

func TestAdvertise(t *testing.T) {
	cloudmock.Isolate(t)
	check := func(from string, want ...string) {
		t.Helper()
		addr, ports, err := aws.Advertise(context.Background(), from)
		mentions(t, fmt.Sprint(addr, ports, err), want...)
	}
	check("gce", "neither")
	check("ecs", "not an ECS task")
	check("ec2", "turned off")
	imds := instanceMetadata(t, cloudmock.Host{PrivateIP: "127.0.0.7"})
	check("ec2", "127.0.0.7 map[] <nil>")

	task := cloudmock.NewTaskMetadata(t, cloudmock.Container{NetworkMode: "awsvpc", IP: "127.0.0.8", Ports: map[int]int{8301: 8301}})
	cloudmock.Setenv(t, task.Env()...)
	check("ecs", "127.0.0.8 map[] <nil>")
	task.Set(cloudmock.Container{NetworkMode: "host"})
	check("ecs", "127.0.0.7 map[] <nil>")

	// The ports show only on the second request.
	task.Set(cloudmock.Container{Starting: true})
	polls := 0
	task.FailIf(func(*http.Request) bool {
		if polls++; polls == 1 {
			go task.Set(cloudmock.Container{NetworkMode: "bridge", IP: "127.17.0.2", Ports: map[int]int{8300: 18300, 8301: 18301}})
		}
		return false
	}, cloudmock.Fault{})
	check("ecs", "127.0.0.7 map[8300:18300 8301:18301] <nil>")

	imds.DropTokens()
	check("ecs", "hop limit")
}
