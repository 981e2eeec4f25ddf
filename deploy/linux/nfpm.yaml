# Read by `go run ./deploy/package`, which sets the variables. Paths are relative to the repository's root.
name: muster
version: ${MUSTER_VERSION}
arch: ${MUSTER_ARCH}
platform: linux
section: net
maintainer: Muster
description: |
  Service discovery, health checks, DNS and a key/value store
  An agent with Consul's API and config, whose clusters form by themselves.
recommends: [ca-certificates]
umask: 0o022
contents:
  - {src: "${MUSTER_STAGE}/agent", dst: /usr/bin/agent, expand: true, file_info: {mode: 0755}}
  - {src: deploy/linux/muster.service, dst: /usr/lib/systemd/system/muster.service, file_info: {mode: 0644}}
  - {dst: /etc/muster.d, type: dir, file_info: {mode: 0750, owner: root, group: muster}}
  - {src: deploy/linux/muster.hcl, dst: /etc/muster.d/muster.hcl, type: config|noreplace, file_info: {mode: 0640, owner: root, group: muster}}
  - {dst: /var/lib/muster, type: dir, file_info: {mode: 0750, owner: muster, group: muster}}
  - {src: "${MUSTER_STAGE}/completions/agent.bash", dst: /usr/share/bash-completion/completions/agent, expand: true}
  - {src: "${MUSTER_STAGE}/completions/agent.fish", dst: /usr/share/fish/vendor_completions.d/agent.fish, expand: true}
  - {src: "${MUSTER_STAGE}/completions/_agent", dst: /usr/share/zsh/vendor-completions/_agent, expand: true, packager: deb}
  - {src: "${MUSTER_STAGE}/completions/_agent", dst: /usr/share/zsh/site-functions/_agent, expand: true, packager: rpm}
  - {src: "${MUSTER_STAGE}/THIRD-PARTY-NOTICES.txt", dst: /usr/share/doc/muster/THIRD-PARTY-NOTICES.txt, expand: true}
  - {src: docs, dst: /usr/share/doc/muster/docs, type: tree}
overrides:
  deb:
    depends: [passwd]
  rpm:
    depends: [/usr/sbin/useradd]
scripts:
  preinstall: deploy/linux/preinstall.sh
  postinstall: deploy/linux/postinstall.sh
  preremove: deploy/linux/preremove.sh
  postremove: deploy/linux/postremove.sh
