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

install -m 0640 -g muster /dev/stdin /etc/muster.d/gossip.key <<<"$GOSSIP_KEY"
install -m 0640 -g muster /dev/stdin /etc/muster.d/vagrant.hcl <<HCL
bind_addr    = "$ADDRESS"
retry_join   = ["${SERVERS// /\", \"}"]
encrypt_file = "/etc/muster.d/gossip.key"
ui           = true
HCL
if [ "$ROLE" = server ]; then
	printf 'server = true\nbootstrap_expect = %d\n' "$(wc -w <<<"$SERVERS")" >>/etc/muster.d/vagrant.hcl
fi

# Machines come up one at a time, so this must not wait for the cluster.
systemctl enable muster
systemctl restart muster
