# Scrape each --metrics-listen under a job whose name starts with saltgate.
groups:
  # These only pass on what the CA has decided, so they agree with `saltgate status`. The label cause says why.
  - name: saltgate-health
    rules:
      - alert: SaltgateCentreDown
        expr: max by (state, cause) (saltgate_health_centre{state="down"})
        for: 5s
        labels: {severity: critical}
        annotations: {summary: "No job would run in any fleet: {{ $labels.cause }}. `saltgate status` says what to do."}
      - alert: SaltgateFleetDown
        expr: |
          max by (fleet, state, cause) (saltgate_health_fleet{state="down", cause!="suspended"})
          unless on () saltgate_health_centre{state="down"}
        for: 5s
        labels: {severity: critical}
        annotations: {summary: "No job would run in fleet {{ $labels.fleet }}: {{ $labels.cause }}. `saltgate status` says what to do."}
      - alert: SaltgateHealthUnknown
        expr: |
          (max by (state, cause) (saltgate_health_centre{state="unknown"}) unless on () saltgate_health_centre{state!="unknown"})
          or absent(saltgate_health_centre{state="unknown", cause="ca-down"}) unless on () saltgate_health_centre
        for: 5s
        labels: {severity: critical}
        annotations: {summary: "Nobody can tell whether a job would run: {{ $labels.cause }}. Run `saltgate doctor`."}
      - alert: SaltgateDegraded
        expr: |
          max by (state, cause) (saltgate_health_centre{state="degraded", cause!="draining"})
          or max by (fleet, state, cause) (saltgate_health_fleet{state="degraded", cause!~"draining|master-not-ready"})
        for: 5s
        labels: {severity: warning}
        annotations: {summary: "Jobs run, and something needs you: {{ $labels.cause }} {{ $labels.fleet }}. `saltgate status` says what to do."}
      - alert: SaltgateSlowToSettle
        # These are part of every start, stop and cordon.
        expr: |
          max by (state, cause) (saltgate_health_centre{cause="draining"})
          or max by (fleet, state, cause) (saltgate_health_fleet{cause=~"draining|master-not-ready"})
          or max by (fleet, state, cause) (saltgate_health_fleet{state="unknown", cause=""})
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A start, stop or cordon has lasted long: {{ $labels.cause }} {{ $labels.fleet }}. See `saltgate status`."}
  - name: saltgate
    rules:
      - alert: SaltgateDown
        expr: up{job=~"saltgate.*", job!~".*shim.*"} == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} does not answer. See its service's log."}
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
