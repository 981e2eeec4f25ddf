#!/bin/sh
# Nothing is started or restarted: a new agent has no config yet, and servers
# that all restarted during one round of upgrades would lose their quorum.
set -e
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload || true
fi
