// Package godiscover hands the join strings of less common clouds to go-discover's `discover` program.
//
// It is meant for outside programs that choose which providers to link.
package godiscover

import (
	"time"

	"example.com/muster/agent/retryjoin"
)

// Specs declares the providers that are handed over. Each Key.Env is one that the program reads itself.
func Specs() []retryjoin.Spec {
	type key = retryjoin.Key
	var (
		region    = key{Name: "region"}
		tagKey    = key{Name: "tag_key", Mistakes: []string{"tag_name"}}
		tagName   = key{Name: "tag_name", Mistakes: []string{"tag_key"}}
		tagValue  = key{Name: "tag_value"}
		keyID     = key{Name: "access_key_id", Secret: true}
		keySecret = key{Name: "access_key_secret", Secret: true, Mistakes: []string{"secret_access_key"}}
	)
	required := func(name string) key { return key{Name: name, Required: true} }
	secret := func(name, env string) key { return key{Name: name, Secret: true, Env: env} }
	addressType := func(values ...string) key {
		return key{Name: "address_type", Values: values, Mistakes: []string{"addr_type"}}
	}
	return []retryjoin.Spec{
		spec("aliyun", required("region"), tagKey, tagValue, keyID, keySecret),
		spec("linode", region, tagName, secret("api_token", "LINODE_TOKEN"),
			addressType("private_v4", "public_v4", "private_v6", "public_v6", "vpc_v4")),
		spec("mdns", required("service"), key{Name: "domain"}, key{Name: "v4"}, key{Name: "v6"}),
		spec("os", tagKey, tagValue, region, key{Name: "auth_url", Required: true, Env: "OS_AUTH_URL"},
			key{Name: "user_name"}, key{Name: "username"}, secret("password", "OS_PASSWORD"), secret("token", "OS_AUTH_TOKEN"),
			key{Name: "project_id"}, key{Name: "project_name"}, key{Name: "domain_id"}, key{Name: "domain_name"},
			key{Name: "insecure", Env: "OS_INSECURE"}),
		spec("packet", key{Name: "project", Required: true, Env: "PACKET_PROJECT"}, secret("auth_token", "PACKET_AUTH_TOKEN"),
			key{Name: "url"}, key{Name: "facility"}, key{Name: "tag"}, addressType("private_v4", "public_v4", "public_v6")),
		spec("scaleway", key{Name: "organization"}, region, tagName, secret("token", "")),
		spec("softlayer", key{Name: "username"}, key{Name: "datacenter"}, tagValue, secret("api_key", "")),
		spec("tencentcloud", required("region"), tagKey, tagValue, keyID, keySecret, addressType("private_v4", "public_v4")),
		spec("triton", key{Name: "account"}, key{Name: "key_id"}, key{Name: "url"}, tagKey, tagValue),
		spec("vsphere", required("tag_name"), required("category_name"), key{Name: "host"}, key{Name: "user"},
			secret("password", "VSPHERE_PASSWORD"), key{Name: "insecure_ssl"}),
	}
}

func spec(name string, keys ...retryjoin.Key) retryjoin.Spec {
	timeout := 30 * time.Second
	if name == "vsphere" {
		timeout = 10 * time.Minute // go-discover's default
	}
	return retryjoin.Spec{
		Name:    name,
		Keys:    keys,
		Local:   true,
		Timeout: timeout,
		New:     func(args retryjoin.Args) (retryjoin.Provider, error) { return newProvider(name, keys, args) },
	}
}
