# The agent reads every .hcl and .json file here, in order of name.
# Check them with: agent validate /etc/muster.d
# Every key is in /usr/share/doc/muster/docs/configuration.md.

data_dir = "/var/lib/muster"

# On each of three servers:
# server           = true
# bootstrap_expect = 3

# On servers and clients, where to find the servers:
# retry_join = ["10.0.0.11", "10.0.0.12", "10.0.0.13"]
# retry_join = ["provider=aws tag_key=role tag_value=muster"]

# To close the cluster, give the servers the file from `agent secret create`:
# cluster_secret_file = "/etc/muster.d/cluster.secret"
# and the clients its pin, and a token from `agent join-token create`:
# auto_config { enabled = true, ca_pin = "sha256:...", intro_token_file = "/etc/muster.d/join.token" }
