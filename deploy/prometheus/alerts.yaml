# Scrape each --metrics-listen under a job whose name starts with saltgate.
groups:
  - name: saltgate
    rules:
      - alert: SaltgateDown
        expr: up{job=~"saltgate.*", job!~".*shim.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} does not answer. See its service's log."}
      - alert: SaltgateNoGatewayReady
        expr: max(saltgate_ready{part="gateway"}) == 0 or absent(saltgate_ready{part="gateway"})
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No minion can connect. Run `saltgate doctor`."}
      - alert: SaltgateNoMasterReady
        expr: max by (fleet) (saltgate_gateway_ready_bridges) == 0 and sum by (fleet) (saltgate_gateway_connections) > 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Fleet {{ $labels.fleet }} has minions, and no master that takes requests. Run `saltgate status`."}
      - alert: SaltgatePartNotReady
        expr: saltgate_ready{part!="shim"} == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.part }} at {{ $labels.instance }} is not ready. `saltgate status` says why."}
      - alert: SaltgateMinionsMissing
        expr: sum by (fleet) (saltgate_gateway_connections) < 0.8 * max by (fleet) (saltgate_ca_minions)
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Over a fifth of fleet {{ $labels.fleet }} is not connected. Run `saltgate minions`."}
      - alert: SaltgateConnectionsChurn
        expr: sum(increase(saltgate_gateway_connects_total[10m])) > 5 * sum(saltgate_gateway_connections) + 10
        for: 20m
        labels: {severity: warning}
        annotations: {summary: "Shims keep connecting anew. Run `saltgate doctor --idle-limit 2m`."}
      - alert: SaltgateJobsLost
        expr: increase(saltgate_bridge_jobs_lost_total[10m]) > 0
        labels: {severity: critical}
        annotations: {summary: "Jobs of the master at {{ $labels.instance }} never reached NATS. Its bridge's log has them."}
      - alert: SaltgateMasterSlow
        expr: histogram_quantile(0.9, rate(saltgate_bridge_master_call_seconds_bucket[10m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The master at {{ $labels.instance }} answers slowly. Raise its worker_threads, or add a master."}
      - alert: SaltgateRenewalOverdue
        expr: time() - saltgate_certificate_renewal_timestamp_seconds > 3600
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.part }} at {{ $labels.instance }} cannot renew its certificate. Check the CA."}
      - alert: SaltgateCertificatesNearExpiry
        expr: max by (role) (saltgate_ca_certificates_overdue{role!="minion"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "A {{ $labels.role }} has not renewed. Start it, or revoke it; see `saltgate ca list`."}
      - alert: SaltgateIntermediateNearExpiry
        expr: saltgate_ca_signer_expiry_timestamp_seconds - time() < 400 * 86400
        labels: {severity: warning}
        annotations: {summary: "The CA's intermediate has under 400 days left. Run `saltgate ca rotate`."}
      - alert: SaltgateDiskLow
        expr: saltgate_ca_disk_free_bytes < 3 * 2^30
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The CA at {{ $labels.instance }} has less room than its streams may grow to. No job flows once it is full."}
      - alert: SaltgateQuotaReached
        # A series begins with its first refusal, which increase() would miss.
        expr: |
          (saltgate_ca_quota_refusals_total unless saltgate_ca_quota_refusals_total == saltgate_ca_quota_refusals_total offset 15m) or
          (saltgate_gateway_quota_refusals_total unless saltgate_gateway_quota_refusals_total == saltgate_gateway_quota_refusals_total offset 15m) or
          (saltgate_bridge_quota_refusals_total unless saltgate_bridge_quota_refusals_total == saltgate_bridge_quota_refusals_total offset 15m)
        labels: {severity: warning}
        annotations: {summary: "The fleet {{ $labels.fleet }} has reached its quota {{ $labels.quota }}. See `saltgate ca fleet {{ $labels.fleet }}`."}
      - alert: SaltgateOutboxStuck
        expr: min_over_time(saltgate_shim_outbox_messages[30m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Returns wait at {{ $labels.instance }}. Run `saltgate-shim doctor` there."}
