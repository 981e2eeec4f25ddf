#!/bin/sh
# A join source: prints the address of each entry of a hosts file whose name starts with PREFIX.
#
#   agent discover 'exec=examples/sources/from-hosts.sh consul-server- /etc/hosts'
set -eu
prefix=${1:?usage: from-hosts.sh PREFIX [FILE]}

# Addresses go to standard output. On failure, explain on standard error and exit non-zero.
awk -v prefix="$prefix" '
	{ sub(/#.*/, "") }
	{ for (i = 2; i <= NF; i++) if (index($i, prefix) == 1) { print $1; next } }
' "${2:-/etc/hosts}"
