#!/bin/bash
# Installs the newest deb in dist, and configures it from the Vagrantfile's variables. It may be run again.
set -euo pipefail

arch=$(dpkg --print-architecture)
deb=$(find /vagrant/dist -name "muster_*_linux_$arch.deb" 2>/dev/null | sort -V | tail -1) || true
if [ -z "$deb" ]; then
	echo "There is no package. On the host, run: go run ./deploy/package -targets linux/$arch,windows/amd64" >&2
	exit 1
fi
dpkg --install "$deb"

keep() { install -m 0640 -g muster "$1" "/etc/muster.d/$2"; }
config=/etc/muster.d/vagrant.hcl
keep /dev/stdin vagrant.hcl <<HCL
bind_addr  = "$ADDRESS"
retry_join = ["${SERVERS// /\", \"}"]
ui         = true
HCL
if [ "$ROLE" = server ]; then
	printf 'server = true\nbootstrap_expect = %d\n' "$(wc -w <<<"$SERVERS")" >>$config
fi
if [ -n "${GOSSIP_KEY:-}" ]; then
	keep /dev/stdin gossip.key <<<"$GOSSIP_KEY"
	echo 'encrypt_file = "/etc/muster.d/gossip.key"' >>$config
elif [ "$ROLE" = server ]; then
	keep /home/vagrant/cluster.secret cluster.secret
	rm /home/vagrant/cluster.secret
	echo 'cluster_secret_file = "/etc/muster.d/cluster.secret"' >>$config
elif [ -s /vagrant/join/token ]; then
	keep /vagrant/join/token join.token
	echo "auto_config { enabled = true, ca_pin = \"$(cat /vagrant/join/pin)\", intro_token_file = \"/etc/muster.d/join.token\" }" >>$config
else
	echo "There is no join token. The last server makes it, so bring the servers up first." >&2
	exit 1
fi

systemctl enable muster
systemctl restart muster

# Machines come up one at a time, so only the last server can wait for the cluster. It then invites each client.
if [ -n "${INVITE:-}" ]; then
	agent wait -timeout=5m
	CONSUL_HTTP_TOKEN=$(agent secret token /etc/muster.d/cluster.secret)
	export CONSUL_HTTP_TOKEN
	for client in $INVITE; do
		mkdir -p "/vagrant/join/$client"
		agent secret pin /etc/muster.d/cluster.secret >"/vagrant/join/$client/pin"
		agent join-token create -node="$client" -ttl=24h >"/vagrant/join/$client/token"
	done
fi
