#!/bin/sh
# The account comes before the files, some of which it owns.
set -e
getent group muster >/dev/null || groupadd --system muster
getent passwd muster >/dev/null ||
	useradd --system --gid muster --home-dir /var/lib/muster --no-create-home --shell /bin/false --comment "Muster agent" muster
