# Made by wrap-alerts.sh from deploy/prometheus/alerts.yaml. Edit that file.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: dreamd
spec:
  # Where `for` is longer than the range in `expr`, that is so that a single failure cannot fire the alert.
  groups:
    - name: dreamd
      rules:
        - alert: DreamdDown
          expr: up{job="dreamd"} == 0
          for: 3m
          labels: {severity: critical}
          annotations:
            summary: "The sidecar at {{ $labels.instance }} does not answer."
            runbook_url: docs/monitoring.md#dreamddown

        - alert: DreamdStoreUnreachable
          expr: dreamd_store_up == 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "The sidecar at {{ $labels.instance }} cannot read its store."
            runbook_url: docs/monitoring.md#dreamdstoreunreachable

        - alert: DreamdRequestsFailing
          expr: |
            sum by (namespace, app) (rate(dreamd_rpc_duration_seconds_count{code=~"INTERNAL|UNAVAILABLE|RESOURCE_EXHAUSTED|DATA_LOSS"}[3m]))
              / sum by (namespace, app) (rate(dreamd_rpc_duration_seconds_count[3m]))
              > 0.01
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $value | humanizePercentage }} of requests fail on the server's side."
            runbook_url: docs/monitoring.md#dreamdrequestsfailing

        - alert: DreamdAppendsSlow
          expr: |
            histogram_quantile(0.99, sum by (namespace, app, le) (
              rate(dreamd_rpc_duration_seconds_bucket{method=~"AppendMessage|SyncSession", code="OK"}[5m])
            )) > 0.25
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "One append in a hundred takes {{ $value | humanizeDuration }} or more."
            runbook_url: docs/monitoring.md#dreamdappendsslow

        - alert: DreamdSummarizerFailing
          expr: |
            sum by (namespace, app) (rate(dreamd_summarizer_errors_total[10m]))
              / sum by (namespace, app) (rate(dreamd_compaction_duration_seconds_count{outcome=~"drafted|rejected|outage"}[10m]))
              > 0.25
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value | humanizePercentage }} of compaction attempts fail at the summariser."
            runbook_url: docs/monitoring.md#dreamdsummarizerfailing

        - alert: DreamdCompactionFailing
          expr: sum by (namespace, app) (rate(dreamd_compaction_duration_seconds_count{outcome="error"}[10m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Compaction keeps failing, and the model is not the cause."
            runbook_url: docs/monitoring.md#dreamdcompactionfailing

        - alert: DreamdCheckpointsDegraded
          expr: sum by (namespace, app) (increase(dreamd_degraded_checkpoints_total[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: "A checkpoint was committed without its full memory."
            runbook_url: docs/monitoring.md#dreamdcheckpointsdegraded

        - alert: DreamdBacklogAgeing
          # Pods that share a store all report its backlog, hence max.
          expr: max by (namespace, app) (dreamd_oldest_pending_seconds) > 900
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "A checkpoint has been pending for {{ $value | humanizeDuration }}."
            runbook_url: docs/monitoring.md#dreamdbacklogageing

        - alert: DreamdMessagesLeftOut
          expr: sum by (namespace, app) (increase(dreamd_budget_steps_total{step="leave_out"}[15m])) > 0
          labels: {severity: warning}
          annotations:
            summary: "Messages were left out of a context to fit its budget."
            runbook_url: docs/monitoring.md#dreamdmessagesleftout

        - alert: DreamdDataDamaged
          expr: sum by (namespace, app) (increase(dreamd_damaged_reads_total[1h])) > 0
          labels: {severity: critical}
          annotations:
            summary: "Something in the store is not what was written."
            runbook_url: docs/monitoring.md#dreamddatadamaged

        - alert: DreamdProxyFailingOpen
          # Of the calls that are long enough to compact: however many short ones there are, they hide nothing.
          expr: |
            sum by (namespace, app) (rate(dreamd_proxy_calls_total{outcome=~"failed_open|original"}[5m]))
              / sum by (namespace, app) (rate(dreamd_proxy_calls_total{outcome=~"failed_open|original|whole|compacted"}[5m]))
              > 0.05
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value | humanizePercentage }} of long proxied calls go without the context that dreamd meant them to have."
            runbook_url: docs/monitoring.md#dreamdproxyfailingopen

        - alert: DreamdBillRaised
          # A cache read costs 0.1, and a write 1.25. Each checkpoint costs before it saves, hence the long range, and
          # the floor of a million tokens.
          expr: |
            (
              sum by (namespace, app) (increase(dreamd_call_tokens_total{side="sent", kind="uncached"}[6h]))
              + 0.1 * sum by (namespace, app) (increase(dreamd_call_tokens_total{side="sent", kind="cache_read"}[6h]))
              + 1.25 * sum by (namespace, app) (increase(dreamd_call_tokens_total{side="sent", kind="cache_write"}[6h]))
            ) / (
              sum by (namespace, app) (increase(dreamd_call_tokens_total{side="baseline", kind="uncached"}[6h]))
              + 0.1 * sum by (namespace, app) (increase(dreamd_call_tokens_total{side="baseline", kind="cache_read"}[6h]))
              + 1.25 * sum by (namespace, app) (increase(dreamd_call_tokens_total{side="baseline", kind="cache_write"}[6h]))
              > 1e6
            ) - 1 > 0.05
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "The input bill of the last 6 hours is {{ $value | humanizePercentage }} higher than without dreamd."
            runbook_url: docs/monitoring.md#dreamdbillraised
