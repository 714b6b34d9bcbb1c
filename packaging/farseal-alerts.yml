# Example alerts for Prometheus: name this file under `rule_files`. docs/monitoring.md says what to do about each.
# The thresholds are starting points.
groups:
  - name: farseal-targets
    rules:
      - alert: FarsealTargetDown
        expr: up{job=~"farseal.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} gives no metrics: it has ended, is stopped, or has lost its exporter"

  - name: farseal-jobs # programs, guests, disks and swap
    rules:
      # These two hold for the rest of the job's life, since even one bad page before the first scrape matters.
      - alert: FarsealPagesRuined
        expr: farseal_ruined_pages_total > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has found {{ $value }} pages with no good copy"
      - alert: FarsealBadPages
        expr: farseal_integrity_failures_total + farseal_repaired_pages_total > 0
        labels: {severity: warning}
        annotations:
          summary: "A memory node of {{ $labels.instance }} has altered or replayed pages"
      - alert: FarsealShortOfCopies
        expr: farseal_unprotected_bytes > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanize1024 }}B of {{ $labels.instance }} has fewer copies than --replicas"
      - alert: FarsealNodeAbsent
        expr: farseal_absent_nodes > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $value }} of its memory nodes"
      - alert: FarsealNodeSlow
        expr: farseal_slow_nodes > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} passes over {{ $value }} slow memory nodes"
      - alert: FarsealStalled
        expr: rate(farseal_stalled_seconds_total[5m]) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The threads of {{ $labels.instance }} wait {{ $value | humanize }} s a second for pages"
      - alert: FarsealSlowFetches
        expr: histogram_quantile(0.99, rate(farseal_fetch_latency_seconds_bucket[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One fetch in a hundred of {{ $labels.instance }} takes over 10 ms"
      - alert: FarsealMemoryOutsideCap
        expr: farseal_outside_bytes > farseal_cap_bytes
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has more memory outside --local than under it; see `farseal swap`"

  - name: farseal-swap
    rules:
      - alert: FarsealIoErrors
        expr: farseal_io_errors_total > 0
        labels: {severity: critical}
        annotations:
          summary: "The swap or disk of {{ $labels.instance }} has failed {{ $value }} requests"
      - alert: FarsealSwapNearlyFull
        expr: farseal_touched_bytes / farseal_size_bytes > 0.9 and ignoring (kind, crypto) farseal_job_info{kind="swap"}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The swap of {{ $labels.instance }} is {{ $value | humanizePercentage }} full"

  - name: farseal-memory-nodes
    rules:
      - alert: FarsealMemnodeNearlyFull
        expr: farseal_memnode_free_bytes / farseal_memnode_size_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its memory free"
      - alert: FarsealTenantNearQuota
        # A tenant with no quota shows the node's size as one.
        expr: >
          farseal_memnode_tenant_held_bytes > 0.9 * farseal_memnode_tenant_quota_bytes
          unless farseal_memnode_tenant_quota_bytes == ignoring (tenant) group_left farseal_memnode_size_bytes
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Tenant {{ $labels.tenant }} holds over 90% of its quota on {{ $labels.instance }}"
      - alert: FarsealMemnodeRefusals
        expr: increase(farseal_memnode_refusals_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns connections away; its log says whose"
      - alert: FarsealMemnodeReloadFailed
        expr: farseal_memnode_last_reload_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its tenants file, and keeps its earlier tenants"
      - alert: FarsealDrainWaitsForRoom
        expr: farseal_memnode_drain_waiting_sessions > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot drain: {{ $value }} programs cannot move, for want of room or as its log says"
