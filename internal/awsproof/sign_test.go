package awsproof

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"example.com/muster/agent/retryjoin/cloudmock"
)

func TestSignFindsTheMachinesRoleAndRegion(t *testing.T) {
	instance := cloudmock.NewIMDS(t, cloudmock.Host{Region: "eu-west-1", Role: "web"})
	task := cloudmock.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"AccessKeyId":"TASK","SecretAccessKey":"task-secret","Token":"task-token"}`)
	})
	keys := []string{"AWS_ACCESS_KEY_ID=KEY", "AWS_SECRET_ACCESS_KEY=key-secret"}
	for name, tc := range map[string]struct {
		env               []string
		region            string
		host, key, signed string
	}{
		"EC2":             {instance.Env(), "", "sts.eu-west-1.amazonaws.com", cloudmock.RoleKeyID, "eu-west-1"},
		"EC2 with option": {instance.Env(), "cn-north-1", "sts.cn-north-1.amazonaws.com.cn", cloudmock.RoleKeyID, "cn-north-1"},
		"ECS":             {[]string{"AWS_CONTAINER_CREDENTIALS_FULL_URI=" + task.URL, "AWS_REGION=us-west-2"}, "", "sts.us-west-2.amazonaws.com", "TASK", "us-west-2"},
		"keys, no region": {keys, "", "sts.amazonaws.com", "KEY", "us-east-1"},
	} {
		t.Run(name, func(t *testing.T) {
			cloudmock.Isolate(t)
			cloudmock.Setenv(t, tc.env...)
			bearer, err := Sign(t.Context(), Options{Region: tc.region, Challenge: "c"})
			if err != nil {
				t.Fatal(err)
			}
			r, err := Decode(bearer)
			signature := r.Header.Get("Authorization")
			for _, part := range []string{"Credential=" + tc.key + "/", "/" + tc.signed + "/sts/", ";x-muster-challenge"} {
				if !strings.Contains(signature, part) {
					t.Errorf("%q lacks %q", signature, part)
				}
			}
			if err != nil || r.URL != "https://"+tc.host+"/" || strings.Contains(fmt.Sprint(r), "-secret") {
				t.Errorf("%+v, %v", r, err)
			}
		})
	}
}

func TestSignSaysWhatIsMissing(t *testing.T) {
	cloudmock.Isolate(t)
	for want, o := range map[string]Options{
		"give the instance or task an IAM role": {},
		"give both":                             {AccessKeyID: "KEY"},
		"must be a URL":                         {AccessKeyID: "KEY", SecretAccessKey: "s", STSEndpoint: "sts.test"},
	} {
		if _, err := Sign(t.Context(), o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
