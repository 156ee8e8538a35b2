# One sample a minute. In each case the app "bad" is in trouble, and any other must stay quiet throughout.
rule_files: [../../deploy/prometheus/alerts.yaml]

tests:
  - name: a sidecar stays down, another only restarts
    interval: 1m
    input_series:
      - {series: 'up{job="dreamd", instance="bad"}', values: 1 0x10}
      - {series: 'up{job="dreamd", instance="blip"}', values: 1 1 1 0 0 1x6}
      - {series: 'up{job="other", instance="other"}', values: 0x11}
    alert_rule_test:
      - {alertname: DreamdDown, eval_time: 3m}
      - alertname: DreamdDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: dreamd, instance: bad}
            exp_annotations:
              summary: The sidecar at bad does not answer.
              runbook_url: docs/monitoring.md#dreamddown

  - name: a store stays away, another fails over
    interval: 1m
    input_series:
      - {series: 'dreamd_store_up{instance="bad"}', values: 1 0x5}
      - {series: 'dreamd_store_up{instance="blip"}', values: 1 1 0 0 1 1}
    alert_rule_test:
      - alertname: DreamdStoreUnreachable
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: The sidecar at bad cannot read its store.
              runbook_url: docs/monitoring.md#dreamdstoreunreachable

  - name: the server's faults count, the caller's and a single one do not
    interval: 1m
    input_series:
      - {series: 'dreamd_rpc_duration_seconds_count{app="bad", code="OK"}', values: 0+90x20}
      - {series: 'dreamd_rpc_duration_seconds_count{app="bad", code="UNAVAILABLE"}', values: 0+10x20}
      - {series: 'dreamd_rpc_duration_seconds_count{app="careless", code="INVALID_ARGUMENT"}', values: 0+50x20}
      - {series: 'dreamd_rpc_duration_seconds_count{app="blip", code="INTERNAL"}', values: 0x7 1x12}
    alert_rule_test:
      - alertname: DreamdRequestsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, app: bad}
            exp_annotations:
              summary: 10% of requests fail on the server's side.
              runbook_url: docs/monitoring.md#dreamdrequestsfailing

  - name: slow appends count, a long wait for compaction does not
    interval: 1m
    input_series:
      - {series: 'dreamd_rpc_duration_seconds_bucket{app="bad", method="AppendMessage", code="OK", le="0.25"}', values: 0+98x20}
      - {series: 'dreamd_rpc_duration_seconds_bucket{app="bad", method="AppendMessage", code="OK", le="1"}', values: 0+100x20}
      - {series: 'dreamd_rpc_duration_seconds_bucket{app="bad", method="AppendMessage", code="OK", le="+Inf"}', values: 0+100x20}
      - {series: 'dreamd_rpc_duration_seconds_bucket{app="fast", method="AppendMessage", code="OK", le="0.25"}', values: 0+100x20}
      - {series: 'dreamd_rpc_duration_seconds_bucket{app="fast", method="AppendMessage", code="OK", le="+Inf"}', values: 0+100x20}
      - {series: 'dreamd_rpc_duration_seconds_bucket{app="waits", method="CompactSession", code="OK", le="30"}', values: 0+5x20}
      - {series: 'dreamd_rpc_duration_seconds_bucket{app="waits", method="CompactSession", code="OK", le="+Inf"}', values: 0+5x20}
    alert_rule_test:
      - {alertname: DreamdAppendsSlow, eval_time: 9m}
      - alertname: DreamdAppendsSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, app: bad}
            exp_annotations:
              summary: One append in a hundred takes 625ms or more.
              runbook_url: docs/monitoring.md#dreamdappendsslow

  - name: an outage fires even when retries are five minutes apart, a stray rejection does not
    interval: 1m
    input_series:
      - {series: 'dreamd_summarizer_errors_total{app="bad", reason="quota"}', values: 0 1x4 2x4 3x4 4x4 5x4}
      - {series: 'dreamd_compaction_duration_seconds_count{app="bad", outcome="outage"}', values: 0 1x4 2x4 3x4 4x4 5x4}
      - {series: 'dreamd_summarizer_errors_total{app="busy", reason="invalid_draft"}', values: 0+1x25}
      - {series: 'dreamd_compaction_duration_seconds_count{app="busy", outcome="drafted"}', values: 0+20x25}
      - {series: 'dreamd_summarizer_errors_total{app="blip", reason="timeout"}', values: 0x14 1x10}
      - {series: 'dreamd_compaction_duration_seconds_count{app="blip", outcome="outage"}', values: 0x14 1x10}
    alert_rule_test:
      - {alertname: DreamdCompactionFailing, eval_time: 20m}
      - alertname: DreamdSummarizerFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, app: bad}
            exp_annotations:
              summary: 100% of compaction attempts fail at the summariser.
              runbook_url: docs/monitoring.md#dreamdsummarizerfailing

  - name: a job fails at every retry, another once
    interval: 1m
    input_series:
      - {series: 'dreamd_compaction_duration_seconds_count{app="bad", outcome="error"}', values: 0 1x4 2x4 3x4 4x4 5x4}
      - {series: 'dreamd_compaction_duration_seconds_count{app="blip", outcome="error"}', values: 0x14 1x10}
    alert_rule_test:
      - alertname: DreamdCompactionFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, app: bad}
            exp_annotations:
              summary: Compaction keeps failing, and the model is not the cause.
              runbook_url: docs/monitoring.md#dreamdcompactionfailing

  - name: pods that share a store give one alert, and their ages are not added up
    interval: 1m
    input_series:
      - {series: 'dreamd_oldest_pending_seconds{app="bad", pod="a"}', values: 0+60x30}
      - {series: 'dreamd_oldest_pending_seconds{app="bad", pod="b"}', values: 0+60x30}
      - {series: 'dreamd_oldest_pending_seconds{app="busy", pod="c"}', values: 600x30}
      - {series: 'dreamd_oldest_pending_seconds{app="busy", pod="d"}', values: 600x30}
    alert_rule_test:
      - {alertname: DreamdBacklogAgeing, eval_time: 20m}
      - alertname: DreamdBacklogAgeing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, app: bad}
            exp_annotations:
              summary: A checkpoint has been pending for 25m 0s.
              runbook_url: docs/monitoring.md#dreamdbacklogageing

  - name: one plain memory fires at once and then clears
    interval: 1m
    input_series:
      - {series: 'dreamd_degraded_checkpoints_total{app="bad"}', values: 0 0 1x25}
    alert_rule_test:
      - {alertname: DreamdCheckpointsDegraded, eval_time: 20m}
      - alertname: DreamdCheckpointsDegraded
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, app: bad}
            exp_annotations:
              summary: A checkpoint was committed without its full memory.
              runbook_url: docs/monitoring.md#dreamdcheckpointsdegraded

  - name: leaving messages out fires at once and then clears, milder steps never do
    interval: 1m
    input_series:
      - {series: 'dreamd_budget_steps_total{app="bad", step="leave_out"}', values: 0 0 1x25}
      - {series: 'dreamd_budget_steps_total{app="mild", step="stub"}', values: 0+5x25}
    alert_rule_test:
      - {alertname: DreamdMessagesLeftOut, eval_time: 20m}
      - alertname: DreamdMessagesLeftOut
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, app: bad}
            exp_annotations:
              summary: Messages were left out of a context to fit its budget.
              runbook_url: docs/monitoring.md#dreamdmessagesleftout

  - name: one damaged read fires at once and clears after an hour
    interval: 1m
    input_series:
      - {series: 'dreamd_damaged_reads_total{app="bad", part="message"}', values: 0 0 1x70}
      - {series: 'dreamd_damaged_reads_total{app="whole", part="message"}', values: 0x72}
    alert_rule_test:
      - {alertname: DreamdDataDamaged, eval_time: 65m}
      - alertname: DreamdDataDamaged
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, app: bad}
            exp_annotations:
              summary: Something in the store is not what was written.
              runbook_url: docs/monitoring.md#dreamddatadamaged

  - name: failing open fires even among many short calls, a single fault or a rare one does not
    interval: 1m
    input_series:
      - {series: 'dreamd_proxy_calls_total{app="bad", outcome="failed_open"}', values: 0+1x20}
      - {series: 'dreamd_proxy_calls_total{app="bad", outcome="original"}', values: 0+1x20}
      - {series: 'dreamd_proxy_calls_total{app="bad", outcome="compacted"}', values: 0+6x20}
      - {series: 'dreamd_proxy_calls_total{app="bad", outcome="short"}', values: 0+900x20}
      - {series: 'dreamd_proxy_calls_total{app="blip", outcome="failed_open"}', values: 0 1x19}
      - {series: 'dreamd_proxy_calls_total{app="rare", outcome="failed_open"}', values: 0+1x20}
      - {series: 'dreamd_proxy_calls_total{app="rare", outcome="whole"}', values: 0+99x20}
    alert_rule_test:
      - {alertname: DreamdProxyFailingOpen, eval_time: 10m}
      - alertname: DreamdProxyFailingOpen
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, app: bad}
            exp_annotations:
              summary: 25% of long proxied calls go without the context that dreamd meant them to have.
              runbook_url: docs/monitoring.md#dreamdproxyfailingopen

  - name: fewer tokens at a higher price fire, a saving or the loss of one small session does not
    interval: 1m
    input_series:
      - {series: 'dreamd_call_tokens_total{app="bad", side="sent", kind="uncached"}', values: 0+1000x400}
      - {series: 'dreamd_call_tokens_total{app="bad", side="sent", kind="cache_read"}', values: 0+10000x400}
      - {series: 'dreamd_call_tokens_total{app="bad", side="sent", kind="cache_write"}', values: 0+8000x400}
      - {series: 'dreamd_call_tokens_total{app="bad", side="baseline", kind="uncached"}', values: 0+1000x400}
      - {series: 'dreamd_call_tokens_total{app="bad", side="baseline", kind="cache_read"}', values: 0+40000x400}
      - {series: 'dreamd_call_tokens_total{app="bad", side="baseline", kind="cache_write"}', values: 0+4000x400}
      - {series: 'dreamd_call_tokens_total{app="saving", side="sent", kind="uncached"}', values: 0+1000x400}
      - {series: 'dreamd_call_tokens_total{app="saving", side="sent", kind="cache_read"}', values: 0+10000x400}
      - {series: 'dreamd_call_tokens_total{app="saving", side="sent", kind="cache_write"}', values: 0+4000x400}
      - {series: 'dreamd_call_tokens_total{app="saving", side="baseline", kind="uncached"}', values: 0+1000x400}
      - {series: 'dreamd_call_tokens_total{app="saving", side="baseline", kind="cache_read"}', values: 0+40000x400}
      - {series: 'dreamd_call_tokens_total{app="saving", side="baseline", kind="cache_write"}', values: 0+4000x400}
      - {series: 'dreamd_call_tokens_total{app="small", side="sent", kind="uncached"}', values: 0+100x400}
      - {series: 'dreamd_call_tokens_total{app="small", side="sent", kind="cache_read"}', values: 0+1000x400}
      - {series: 'dreamd_call_tokens_total{app="small", side="sent", kind="cache_write"}', values: 0+800x400}
      - {series: 'dreamd_call_tokens_total{app="small", side="baseline", kind="uncached"}', values: 0+100x400}
      - {series: 'dreamd_call_tokens_total{app="small", side="baseline", kind="cache_read"}', values: 0+4000x400}
      - {series: 'dreamd_call_tokens_total{app="small", side="baseline", kind="cache_write"}', values: 0+400x400}
    alert_rule_test:
      - {alertname: DreamdBillRaised, eval_time: 110m}
      - alertname: DreamdBillRaised
        eval_time: 6h
        exp_alerts:
          - exp_labels: {severity: warning, app: bad}
            exp_annotations:
              summary: The input bill of the last 6 hours is 20% higher than without dreamd.
              runbook_url: docs/monitoring.md#dreamdbillraised
