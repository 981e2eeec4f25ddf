# Example alerts. They assume a scrape job named muster and the default metrics_prefix.
groups:
  - name: muster
    rules:
      - alert: MusterAgentDown
        expr: up{job="muster"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: "Check that the agent runs, and that the scrape token has agent:read."
      - alert: MusterNoLeader
        expr: consul_cluster_has_leader == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} knows no leader"
          description: "Writes fail. Run 'agent info' there: retry_join_lan gives the reason and the fix."
      - alert: MusterNotJoined
        expr: sum without (state) (consul_retry_join_state{state!~"joined|disabled"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has not joined the {{ $labels.pool }} pool"
          description: "Run 'agent info' there, or open its /ui/."
      - alert: MusterJoinProblem
        expr: consul_retry_join_reason == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.reason }}"
          description: "Run 'agent info' there for the facts and the fix."
      # Only servers: a joined client makes no more look-ups, so its last result stands for ever.
      - alert: MusterDiscoveryFailing
        expr: consul_retry_join_source_failing == 1 and on (job, instance) consul_server_is_leader
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Source {{ $labels.source }} fails on server {{ $labels.instance }}"
          description: "A new agent may not find the cluster. Try the source with 'agent discover'."
      - alert: MusterVoterUnreachable
        expr: consul_server_voters{reach="no"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach every voter"
          description: "The cluster can bear fewer failures. Find the server with 'agent members', and restart or replace it."
      # Every agent exports this; the servers are enough.
      - alert: MusterServerTrouble
        expr: >-
          max by (job, reason) (consul_cluster_troubles{reason!~"no_failure_tolerance|upgrade_unfinished|backup_failing|backup_claim_lost"}
          and on (job, instance) consul_server_is_leader) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A server reports {{ $labels.reason }}"
          description: "Run 'agent info' on any agent: health names the server, the path and the fix."
      - alert: MusterLeaderFlapping
        expr: changes(consul_server_is_leader[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps gaining and losing the lead"
          description: "Look for a slow disk, a starved CPU or packet loss between the servers."
      - alert: MusterSlowCommits
        expr: rate(consul_raft_commitTime_sum[5m]) / rate(consul_raft_commitTime_count[5m]) > 250
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Commits on {{ $labels.instance }} take over 250 ms"
          description: "Check the servers' disks and the latency between them."
      - alert: MusterMembersFailed
        expr: >-
          consul_gossip_failed_members / (consul_gossip_failed_members + consul_gossip_members) > 0.2
          and consul_server_is_leader == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sees over a fifth of the members as failed"
          description: "Look for a partition or blocked UDP. Remove those that are gone for good with 'agent force-leave'."
      - alert: MusterHTTPErrors
        expr: >-
          sum by (job, instance) (rate(consul_http_requests_total{status=~"5..",route!="/v1/agent/ready"}[5m]))
          / sum by (job, instance) (rate(consul_http_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of API requests to {{ $labels.instance }} fail"
          description: "'agent monitor -log-level=debug' shows each failure."
      - alert: MusterDNSFailures
        expr: >-
          sum by (job, instance) (rate(consul_dns_queries_total{rcode="SERVFAIL"}[5m]))
          / sum by (job, instance) (rate(consul_dns_queries_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of DNS queries to {{ $labels.instance }} fail"
          description: "Check that the agent reaches a server, and that its recursors answer."
      - alert: MusterBackupFailing
        expr: max by (job) (consul_cluster_troubles{reason="backup_failing"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Backups are failing"
          description: "Run 'agent info' on any agent: health names the target, the error and the fix."
      # The youngest age counts: a server that cannot read the target knows only an old one.
      - alert: MusterBackupOld
        expr: min by (job) (consul_backup_age_seconds) > 3 * max by (job) (consul_backup_interval_seconds) + 900
        labels: {severity: critical}
        annotations:
          summary: "The backup is over three intervals old"
          description: "What was written since would be lost with the servers. Run 'agent info' on one of them."
      - alert: MusterBackupClaimLost
        expr: max by (job) (consul_cluster_troubles{reason="backup_claim_lost"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The backup target belongs to another cluster"
          description: "This cluster saves nothing, and may have a twin. Run 'agent info': health names the other cluster."
      - alert: MusterCertificateExpiring
        expr: consul_agent_tls_cert_expiry < 14 * 86400
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} ends within 14 days"
          description: "Replace it, and run 'agent reload'."
      - alert: MusterAgentTrouble
        expr: consul_agent_troubles{reason=~"audit_failing|reload_failed|certificate_invalid"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reports {{ $labels.reason }}"
          description: "Run 'agent info' there: health names the file and the fix."
