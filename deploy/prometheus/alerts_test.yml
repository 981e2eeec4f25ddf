# Run with: promtool test rules alerts_test.yml
# In each case instance or job a must alert at 30 minutes, and the others must not.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="muster",instance="a"}', values: 0x40}
      - {series: 'up{job="muster",instance="b"}', values: 1x40}
    alert_rule_test:
      - alertname: MusterAgentDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "a", job: "muster"}
            exp_annotations:
              summary: "a does not answer"
              description: "Check that the agent runs, and that the scrape token has agent:read."
  - interval: 1m
    input_series:
      - {series: 'consul_cluster_has_leader{instance="a"}', values: 0x40}
      - {series: 'consul_cluster_has_leader{instance="b"}', values: 1x29 0 1x10}
    alert_rule_test:
      - alertname: MusterNoLeader
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, instance: "a"}
            exp_annotations:
              summary: "a knows no leader"
              description: "Writes fail. Run 'agent info' there: retry_join_lan gives the reason and the fix."
  - interval: 1m
    input_series:
      - {series: 'consul_retry_join_state{instance="a",pool="lan",state="searching"}', values: 1x40}
      - {series: 'consul_retry_join_state{instance="b",pool="lan",state="searching"}', values: 0x40}
      - {series: 'consul_retry_join_state{instance="b",pool="lan",state="joined"}', values: 1x40}
      - {series: 'consul_retry_join_state{instance="b",pool="wan",state="disabled"}', values: 1x40}
    alert_rule_test:
      - alertname: MusterNotJoined
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a", pool: "lan"}
            exp_annotations:
              summary: "a has not joined the lan pool"
              description: "Run 'agent info' there, or open its /ui/."
  - interval: 1m
    input_series:
      - {series: 'consul_retry_join_reason{instance="a",reason="other_cluster"}', values: 1x40}
      - {series: 'consul_retry_join_reason{instance="b",reason="refused"}', values: _x26 1x14}
    alert_rule_test:
      - alertname: MusterJoinProblem
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a", reason: "other_cluster"}
            exp_annotations:
              summary: "a reports other_cluster"
              description: "Run 'agent info' there for the facts and the fix."
  - interval: 1m
    input_series:
      - {series: 'consul_retry_join_source_failing{instance="a",source="1"}', values: 1x40}
      - {series: 'consul_server_is_leader{instance="a"}', values: 0x40}
      - {series: 'consul_retry_join_source_failing{instance="client",source="1"}', values: 1x40}
    alert_rule_test:
      - alertname: MusterDiscoveryFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a", source: "1"}
            exp_annotations:
              summary: "Source 1 fails on server a"
              description: "A new agent may not find the cluster. Try the source with 'agent discover'."
  - interval: 1m
    input_series:
      - {series: 'consul_server_voters{instance="a",reach="no"}', values: 1x40}
      - {series: 'consul_server_voters{instance="b",reach="no"}', values: 0x40}
      - {series: 'consul_server_voters{instance="b",reach="yes"}', values: 3x40}
    alert_rule_test:
      - alertname: MusterVoterUnreachable
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a", reach: "no"}
            exp_annotations:
              summary: "a cannot reach every voter"
              description: "The cluster can bear fewer failures. Find the server with 'agent members', and restart or replace it."
  - interval: 1m
    input_series:
      - {series: 'consul_server_is_leader{instance="a"}', values: 0x20 1 1 0 0 1 1 0x14}
      - {series: 'consul_server_is_leader{instance="b"}', values: 0x20 1x20}
    alert_rule_test:
      - alertname: MusterLeaderFlapping
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations:
              summary: "a keeps gaining and losing the lead"
              description: "Look for a slow disk, a starved CPU or packet loss between the servers."
  - interval: 1m
    input_series:
      - {series: 'consul_raft_commitTime_sum{instance="a"}', values: 0+4000x40}
      - {series: 'consul_raft_commitTime_count{instance="a"}', values: 0+10x40}
      - {series: 'consul_raft_commitTime_sum{instance="b"}', values: 0+40x40}
      - {series: 'consul_raft_commitTime_count{instance="b"}', values: 0+10x40}
    alert_rule_test:
      - alertname: MusterSlowCommits
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations:
              summary: "Commits on a take over 250 ms"
              description: "Check the servers' disks and the latency between them."
  - interval: 1m
    input_series:
      - {series: 'consul_gossip_failed_members{instance="a"}', values: 4x40}
      - {series: 'consul_gossip_failed_members{instance="b"}', values: 4x40}
      - {series: 'consul_gossip_members{instance="a"}', values: 6x40}
      - {series: 'consul_gossip_members{instance="b"}', values: 6x40}
      - {series: 'consul_server_is_leader{instance="a"}', values: 1x40}
      - {series: 'consul_server_is_leader{instance="b"}', values: 0x40}
    alert_rule_test:
      - alertname: MusterMembersFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations:
              summary: "a sees over a fifth of the members as failed"
              description: "Look for a partition or blocked UDP. Remove those that are gone for good with 'agent force-leave'."
  - interval: 1m
    input_series:
      - {series: 'consul_http_requests_total{instance="a",status="500",route="/v1/kv/*"}', values: 0+10x40}
      - {series: 'consul_http_requests_total{instance="a",status="200",route="/v1/kv/*"}', values: 0+90x40}
      - {series: 'consul_http_requests_total{instance="b",status="503",route="/v1/agent/ready"}', values: 0+10x40}
    alert_rule_test:
      - alertname: MusterHTTPErrors
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations:
              summary: "Over 5% of API requests to a fail"
              description: "'agent monitor -log-level=debug' shows each failure."
  - interval: 1m
    input_series:
      - {series: 'consul_dns_queries_total{instance="a",rcode="SERVFAIL"}', values: 0+10x40}
      - {series: 'consul_dns_queries_total{instance="a",rcode="NOERROR"}', values: 0+90x40}
      - {series: 'consul_dns_queries_total{instance="b",rcode="NXDOMAIN"}', values: 0+10x40}
    alert_rule_test:
      - alertname: MusterDNSFailures
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations:
              summary: "Over 5% of DNS queries to a fail"
              description: "Check that the agent reaches a server, and that its recursors answer."
  - interval: 1m
    input_series:
      - {series: 'consul_cluster_troubles{instance="a",reason="disk_full"}', values: 1x40}
      - {series: 'consul_cluster_troubles{instance="a",reason="disk_stalled"}', values: 0x40}
      - {series: 'consul_cluster_troubles{instance="a",reason="upgrade_unfinished"}', values: 1x40}
      - {series: 'consul_server_is_leader{instance="a"}', values: 0x40}
    alert_rule_test:
      - alertname: MusterServerTrouble
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, reason: "disk_full"}
            exp_annotations:
              summary: "A server reports disk_full"
              description: "Run 'agent info' on any agent: health names the server, the path and the fix."
  - interval: 1m
    input_series:
      - {series: 'consul_cluster_troubles{job="a",reason="backup_failing"}', values: 1x40}
      - {series: 'consul_cluster_troubles{job="b",reason="backup_failing"}', values: 0x27 1x12}
    alert_rule_test:
      - alertname: MusterBackupFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: "a"}
            exp_annotations:
              summary: "Backups are failing"
              description: "Run 'agent info' on any agent: health names the target, the error and the fix."
  - interval: 1m
    input_series:
      - {series: 'consul_backup_age_seconds{job="a"}', values: 100+60x40}
      - {series: 'consul_backup_interval_seconds{job="a"}', values: 300x40}
      - {series: 'consul_backup_age_seconds{job="b",instance="1"}', values: 100+60x40}
      - {series: 'consul_backup_age_seconds{job="b",instance="2"}', values: 200x40}
      - {series: 'consul_backup_interval_seconds{job="b",instance="1"}', values: 300x40}
    alert_rule_test:
      - alertname: MusterBackupOld
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: "a"}
            exp_annotations:
              summary: "The backup is over three intervals old"
              description: "What was written since would be lost with the servers. Run 'agent info' on one of them."
  - interval: 1m
    input_series:
      - {series: 'consul_cluster_troubles{job="a",reason="backup_claim_lost"}', values: 1x40}
      - {series: 'consul_cluster_troubles{job="b",reason="backup_claim_lost"}', values: 0x40}
    alert_rule_test:
      - alertname: MusterBackupClaimLost
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: "a"}
            exp_annotations:
              summary: "The backup target belongs to another cluster"
              description: "This cluster saves nothing, and may have a twin. Run 'agent info': health names the other cluster."
  - interval: 1m
    input_series:
      - {series: 'consul_agent_tls_cert_expiry{instance="a"}', values: 1000000-60x40}
      - {series: 'consul_agent_tls_cert_expiry{instance="b"}', values: 9000000-60x40}
    alert_rule_test:
      - alertname: MusterCertificateExpiring
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a"}
            exp_annotations:
              summary: "The certificate of a ends within 14 days"
              description: "Replace it, and run 'agent reload'."
  - interval: 1m
    input_series:
      - {series: 'consul_agent_troubles{instance="a",reason="audit_failing"}', values: 1x40}
      - {series: 'consul_agent_troubles{instance="b",reason="audit_failing"}', values: 0x40}
    alert_rule_test:
      - alertname: MusterAgentTrouble
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "a", reason: "audit_failing"}
            exp_annotations:
              summary: "a reports audit_failing"
              description: "Run 'agent info' there: health names the file and the fix."
