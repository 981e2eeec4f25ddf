package provider

import (
	"example.com/muster/agent/retryjoin"
	"example.com/muster/agent/retryjoin/provider/aws"
	"example.com/muster/agent/retryjoin/provider/azure"
	"example.com/muster/agent/retryjoin/provider/digitalocean"
	"example.com/muster/agent/retryjoin/provider/file"
	"example.com/muster/agent/retryjoin/provider/gce"
	"example.com/muster/agent/retryjoin/provider/godiscover"
	"example.com/muster/agent/retryjoin/provider/hcloud"
	"example.com/muster/agent/retryjoin/provider/httplist"
	"example.com/muster/agent/retryjoin/provider/k8s"
	"example.com/muster/agent/retryjoin/provider/srv"
)

// All lists the providers of the standard binary. Addresses, names and exec= need none.
func All() []retryjoin.Spec {
	return append(godiscover.Specs(),
		aws.Spec(),
		azure.Spec(),
		digitalocean.Spec(),
		file.Spec(),
		gce.Spec(),
		hcloud.Spec(),
		httplist.Spec(),
		k8s.Spec(),
		srv.Spec(),
	)
}
