# Prometheus rules for jobtrail's own health. Add this file to `rule_files`, and name the scrape job "jobtrail".
# Trouble with jobs is for jobtrail's alerts and sinks, which can say which job and why.
groups:
  - name: jobtrail
    rules:
      - alert: JobtrailDown
        expr: up{job="jobtrail"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "jobtrail on {{ $labels.instance }} does not answer. See `systemctl status jobtrail`."

      - alert: JobtrailStoreStalled
        expr: jobtrail_store_stalled == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "jobtrail can't write its store. Make room on the disk: it then goes on by itself."

      - alert: JobtrailSourceDown
        expr: jobtrail_source_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Source {{ $labels.source }} is down. `jobtrail status` says why."

      - alert: JobtrailPollsFailing
        expr: rate(jobtrail_poll_failures_total[30m]) / rate(jobtrail_poll_duration_seconds_count[30m]) > 0.25 and jobtrail_source_up == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the polls of {{ $labels.source }} have failed in half an hour."

      - alert: JobtrailPollsSlow
        expr: rate(jobtrail_poll_duration_seconds_sum[30m]) / rate(jobtrail_poll_duration_seconds_count[30m]) > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A poll of {{ $labels.source }} takes over a minute. Name fewer `owners`, or look at the scheduler."

      - alert: JobtrailBehind
        expr: jobtrail_unread_bytes > 1e6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Source {{ $labels.source }} is over 1 MB behind its logs. `jobtrail status` names any it can't read."

      - alert: JobtrailDamagedLogs
        expr: increase(jobtrail_damaged_events_total[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: "Logs of {{ $labels.source }} have damaged events. The journal names the files."

      - alert: JobtrailSinkFailing
        expr: jobtrail_sink_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Sink {{ $labels.sink }} is failing, and its events wait. `jobtrail status` says why."

      - alert: JobtrailSinkLostEvents
        expr: increase(jobtrail_sink_lost_events_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Sink {{ $labels.sink }} rejected events, or was down for so long that they were dropped."
