# Prometheus rules for jobtrail's own health, and for its jobs as a whole.
# Add this file to `rule_files`, and name the scrape job "jobtrail".
# Trouble with single jobs is for jobtrail's alerts and sinks, which can say which job and why.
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

  - name: jobtrail-jobs
    rules:
      - alert: JobtrailManyProblems
        expr: increase(jobtrail_new_problems_total{kind!="by_user"}[30m]) > 100
        labels: {severity: warning}
        annotations:
          summary: "Over 100 jobs of {{ $labels.source }} had {{ $labels.kind }} in half an hour. See `jobtrail report --problem {{ $labels.kind }} --since 1h`."

      - alert: JobtrailLongWaits
        expr: increase(jobtrail_queue_seconds_sum[6h]) / increase(jobtrail_queue_seconds_count[6h]) > 4 * 3600
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Jobs of {{ $labels.source }} have lately waited over four hours on average. See `jobtrail report --by owner --from 1d`."

      - alert: JobtrailCoresUnused
        expr: increase(jobtrail_used_core_seconds_total[1d]) / (increase(jobtrail_held_core_seconds_total[1d]) > 100 * 3600) < 0.25
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Jobs of {{ $labels.source }} used under a quarter of the cores that they held. `jobtrail report --by owner --from 1d` says whose."

      - alert: JobtrailTimeLost
        expr: (increase(jobtrail_failed_core_seconds_total[1d]) + increase(jobtrail_evicted_core_seconds_total[1d])) / (increase(jobtrail_held_core_seconds_total[1d]) > 100 * 3600) > 0.3
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.source }} lost over 30% of its core time to failures and evictions. See `jobtrail report --by host --from 1d`."

      - alert: JobtrailManyAlerts
        expr: sum without (alert) (increase(jobtrail_alerts_total[1h])) > 100
        labels: {severity: info}
        annotations:
          summary: "Jobs of {{ $labels.source }} raised over 100 alerts in an hour. See `jobtrail events --since 1h`."

      - alert: JobtrailPolicyPaused
        expr: jobtrail_policies_paused > 0
        labels: {severity: warning}
        annotations:
          summary: "The policy {{ $labels.policy }} has paused itself. `jobtrail policy list` says why."

      - alert: JobtrailPolicyFailing
        expr: increase(jobtrail_policy_actions_total{result="failed"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The policy {{ $labels.policy }} could not {{ $labels.action }} jobs of {{ $labels.source }}. `jobtrail events` says why."
