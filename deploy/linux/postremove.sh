#!/bin/sh
# Even a purge keeps what is in /var/lib/muster, which may be the only copy of a cluster's data, and its owner.
set -e
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
