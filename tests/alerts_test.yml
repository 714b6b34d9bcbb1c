# For `promtool test rules`. Each alert is quiet at the first time, and fires at the second. A value is a minute.
rule_files: [../packaging/farseal-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="a",job="farseal"}', values: 1 1 0x5}
      - {series: 'up{instance="a",job="other"}', values: 0x7}
    alert_rule_test:
      - {alertname: FarsealTargetDown, eval_time: 2m, exp_alerts: []}
      - alertname: FarsealTargetDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical, job: farseal}
            exp_annotations: {summary: "a gives no metrics: it has ended, is stopped, or has lost its exporter"}
  - interval: 1m
    input_series:
      - {series: 'farseal_ruined_pages_total{instance="a"}', values: 0 0 3}
    alert_rule_test:
      - {alertname: FarsealPagesRuined, eval_time: 1m, exp_alerts: []}
      - alertname: FarsealPagesRuined
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "a has found 3 pages with no good copy"}
  - interval: 1m
    input_series:
      - {series: 'farseal_integrity_failures_total{instance="a"}', values: 0x2}
      - {series: 'farseal_repaired_pages_total{instance="a"}', values: 0 0 1}
    alert_rule_test:
      - {alertname: FarsealBadPages, eval_time: 1m, exp_alerts: []}
      - alertname: FarsealBadPages
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "A memory node of a has altered or replayed pages"}
  - interval: 1m
    input_series:
      - {series: 'farseal_unprotected_bytes{instance="a"}', values: 4096 4096 0 1048576x5}
    alert_rule_test:
      - {alertname: FarsealShortOfCopies, eval_time: 7m, exp_alerts: []}
      - alertname: FarsealShortOfCopies
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "1MiB of a has fewer copies than --replicas"}
  - interval: 1m
    input_series:
      - {series: 'farseal_absent_nodes{instance="a"}', values: 0 1x2}
    alert_rule_test:
      - {alertname: FarsealNodeAbsent, eval_time: 2m, exp_alerts: []}
      - alertname: FarsealNodeAbsent
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a cannot reach 1 of its memory nodes"}
  - interval: 1m
    input_series:
      - {series: 'farseal_slow_nodes{instance="a"}', values: 0 1x10}
    alert_rule_test:
      - {alertname: FarsealNodeSlow, eval_time: 10m, exp_alerts: []}
      - alertname: FarsealNodeSlow
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a passes over 1 slow memory nodes"}
  - interval: 1m
    input_series:
      - {series: 'farseal_stalled_seconds_total{instance="a"}', values: 0+6x19 120+120x20}
    alert_rule_test:
      - {alertname: FarsealStalled, eval_time: 20m, exp_alerts: []}
      - alertname: FarsealStalled
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "The threads of a wait 2 s a second for pages"}
  - interval: 1m
    input_series:
      - {series: 'farseal_fetch_latency_seconds_bucket{instance="a",le="0.008388608"}', values: 0+1000x19 20000+900x20}
      - {series: 'farseal_fetch_latency_seconds_bucket{instance="a",le="0.016777216"}', values: 0+1000x40}
      - {series: 'farseal_fetch_latency_seconds_bucket{instance="a",le="+Inf"}', values: 0+1000x40}
    alert_rule_test:
      - {alertname: FarsealSlowFetches, eval_time: 20m, exp_alerts: []}
      - alertname: FarsealSlowFetches
        eval_time: 40m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "One fetch in a hundred of a takes over 10 ms"}
  - interval: 1m
    input_series:
      - {series: 'farseal_outside_bytes{instance="a"}', values: 50x19 300x15}
      - {series: 'farseal_cap_bytes{instance="a"}', values: 64x35}
    alert_rule_test:
      - {alertname: FarsealMemoryOutsideCap, eval_time: 20m, exp_alerts: []}
      - alertname: FarsealMemoryOutsideCap
        eval_time: 35m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a has more memory outside --local than under it; see `farseal swap`"}
  - interval: 1m
    input_series:
      - {series: 'farseal_io_errors_total{instance="a"}', values: 0 0 2}
    alert_rule_test:
      - {alertname: FarsealIoErrors, eval_time: 1m, exp_alerts: []}
      - alertname: FarsealIoErrors
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "The swap or disk of a has failed 2 requests"}
  - interval: 1m
    input_series:
      - {series: 'farseal_touched_bytes{instance="a"}', values: 80x14 95x10}
      - {series: 'farseal_size_bytes{instance="a"}', values: 100x25}
      - {series: 'farseal_job_info{instance="a",kind="swap",crypto="vaes"}', values: 1x25}
      - {series: 'farseal_touched_bytes{instance="disk"}', values: 100x25}
      - {series: 'farseal_size_bytes{instance="disk"}', values: 100x25}
      - {series: 'farseal_job_info{instance="disk",kind="disk",crypto="vaes"}', values: 1x25}
    alert_rule_test:
      - {alertname: FarsealSwapNearlyFull, eval_time: 15m, exp_alerts: []}
      - alertname: FarsealSwapNearlyFull
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "The swap of a is 95% full"}
  - interval: 1m
    input_series:
      - {series: 'farseal_memnode_free_bytes{instance="a"}', values: 20x9 5x5}
      - {series: 'farseal_memnode_size_bytes{instance="a"}', values: 100x15}
    alert_rule_test:
      - {alertname: FarsealMemnodeNearlyFull, eval_time: 10m, exp_alerts: []}
      - alertname: FarsealMemnodeNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a has 5% of its memory free"}
  - interval: 1m
    input_series:
      - {series: 'farseal_memnode_tenant_held_bytes{instance="a",tenant="web"}', values: 80x9 95x5}
      - {series: 'farseal_memnode_tenant_quota_bytes{instance="a",tenant="web"}', values: 100x15}
      - {series: 'farseal_memnode_tenant_held_bytes{instance="a",tenant="unlimited"}', values: 1900x15}
      - {series: 'farseal_memnode_tenant_quota_bytes{instance="a",tenant="unlimited"}', values: 2000x15}
      - {series: 'farseal_memnode_size_bytes{instance="a"}', values: 2000x15}
    alert_rule_test:
      - {alertname: FarsealTenantNearQuota, eval_time: 10m, exp_alerts: []}
      - alertname: FarsealTenantNearQuota
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning, tenant: web}
            exp_annotations: {summary: "Tenant web holds over 90% of its quota on a"}
  - interval: 1m
    input_series:
      - {series: 'farseal_memnode_refusals_total{instance="a"}', values: 4x5 5}
    alert_rule_test:
      - {alertname: FarsealMemnodeRefusals, eval_time: 5m, exp_alerts: []}
      - alertname: FarsealMemnodeRefusals
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a turns connections away; its log says whose"}
  - interval: 1m
    input_series:
      - {series: 'farseal_memnode_last_reload_failed{instance="a"}', values: 0 0 1}
    alert_rule_test:
      - {alertname: FarsealMemnodeReloadFailed, eval_time: 1m, exp_alerts: []}
      - alertname: FarsealMemnodeReloadFailed
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a refused its tenants file, and keeps its earlier tenants"}
  - interval: 1m
    input_series:
      - {series: 'farseal_memnode_drain_waiting_sessions{instance="a"}', values: 0 2x10}
    alert_rule_test:
      - {alertname: FarsealDrainWaitsForRoom, eval_time: 10m, exp_alerts: []}
      - alertname: FarsealDrainWaitsForRoom
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a cannot drain: 2 programs cannot move, for want of room or as its log says"}
