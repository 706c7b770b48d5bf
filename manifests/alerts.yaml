# Prometheus rules. They expect the agents to run with --metrics-addr, scraped by a job named unwedge.
groups:
- name: unwedge
  rules:
  - alert: UnwedgeWebhookWasOpened
    # The time outlasts a restart and a gap in scraping. An early 0.1.0 has only the counter.
    expr: |
      time() - max(unwedge_last_opening_timestamp_seconds > 0) < 3600
        or sum(increase(unwedge_openings_total[1h]) unless unwedge_last_opening_timestamp_seconds) > 0
    labels:
      severity: warning
    annotations:
      summary: "A webhook was open within the last hour. Run unwedge history and unwedge report."
      runbook_url: docs/operating.md#after-an-opening
  - alert: UnwedgeWebhookOpenTooLong
    expr: time() - min by (kind, configuration, name, remedy) (unwedge_webhook_opened_timestamp_seconds{configuration!="unwedge-drill"}) > 15 * 60
    labels:
      severity: warning
    annotations:
      summary: "{{ $labels.name }} has been open ({{ $labels.remedy }}) for over 15 minutes. Run unwedge check."
      runbook_url: docs/operating.md#a-backend-stays-down
  - alert: UnwedgeWebhookFailing
    expr: max by (kind, configuration, name) (unwedge_webhook_state{state=~"failing|orphaned|cannot-open",configuration!="unwedge-drill"})
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: "{{ $labels.name }} is failing, and unwedge cannot mend it. Run unwedge check."
      runbook_url: docs/operating.md#a-backend-stays-down
  - alert: UnwedgeWebhookContested
    expr: max by (kind, configuration, name) (unwedge_webhook_state{state="contested"})
    for: 2m
    labels:
      severity: critical
    annotations:
      summary: "The owner of {{ $labels.configuration }} keeps reverting unwedge. Pause it, or stop its backend."
      runbook_url: docs/operating.md#an-owner-reverts-the-opening
  - alert: UnwedgeAgentAbsent
    expr: absent(unwedge_build_info) or up{job="unwedge"} == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: "An unwedge agent is not running. Look at its static pod."
      runbook_url: docs/operating.md#an-agent-is-not-armed
  - alert: UnwedgeAgentCannotAct
    expr: unwedge_api_up == 0 or unwedge_permissions_ok == 0
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: "An unwedge agent lacks its API server, credential or permissions. Read its log."
      runbook_url: docs/operating.md#an-agent-is-not-armed
  - alert: UnwedgeAgentInShadowMode
    expr: unwedge_shadow == 1
    for: 24h
    labels:
      severity: warning
    annotations:
      summary: "An unwedge agent has run under --remedy none for a day, and would open nothing."
      runbook_url: docs/operating.md#an-agent-is-not-armed
  - alert: UnwedgePaused
    expr: max(unwedge_paused_until_timestamp_seconds) > 0
    for: 15m
    labels:
      severity: warning
    annotations:
      summary: "unwedge is paused until {{ $value | humanizeTimestamp }}, and would open nothing. Undo: unwedge resume."
      runbook_url: docs/operating.md#an-agent-is-not-armed
  - alert: UnwedgeCredentialExpiring
    # An issued credential lasts a day. An early 0.1.0 has only the date.
    expr: |
      unwedge_credential_renewal_overdue == 1
        or (unwedge_credential_expiry_timestamp_seconds - time() < 30 * 86400 unless unwedge_credential_renewal_overdue)
    labels:
      severity: warning
    annotations:
      summary: "An unwedge credential is near its end. Read the issuer's log, or mint a new one."
      runbook_url: docs/operating.md#an-agent-is-not-armed
# These are silent in a cluster without Kyverno's metrics.
- name: unwedge-kyverno
  rules:
  # Kyverno counts only ClusterPolicies and Policies. Before 1.14 it has no kyverno_info.
  - record: unwedge:kyverno_classic_policies:count
    expr: |
      count(count by (policy_namespace, policy_name) (kyverno_policy_rule_info_total == 1))
        or 0 * max(max_over_time(kyverno_info[1h]) or max_over_time(kyverno_client_queries_total[1h]))
  # The API server counts the CEL kinds of 1.14 and later, under a new name from Kubernetes 1.34.
  - record: unwedge:kyverno_cel_policies:count
    expr: |
      sum(max by (resource) (apiserver_resource_objects{group="policies.kyverno.io",resource=~".*(validating|mutating|generating)policies"} >= 0))
        or sum(max by (resource) (apiserver_storage_objects{resource=~".*(validating|mutating|generating)policies[.]policies[.]kyverno[.]io"} >= 0))
  # Without the API server's metrics, no classic policies may still mean many CEL ones.
  - record: unwedge:kyverno_policies:count
    expr: |
      unwedge:kyverno_classic_policies:count + unwedge:kyverno_cel_policies:count
        or unwedge:kyverno_classic_policies:count > 0
        or (unwedge:kyverno_classic_policies:count unless max(max_over_time(kyverno_info[1h])))
  - alert: KyvernoHasNoPolicies
    expr: unwedge:kyverno_policies:count == 0
    for: 5m
    labels:
      severity: critical
    annotations:
      summary: "Kyverno reports no policies, so it enforces nothing. Run unwedge check."
      runbook_url: docs/operating.md#kyverno-has-lost-policies
  - alert: KyvernoHasFewPolicies
    expr: 0 < unwedge:kyverno_policies:count < 0.5 * max_over_time(unwedge:kyverno_policies:count[1d])
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: "Kyverno has under half the policies that it had within the last day. Run unwedge check."
      runbook_url: docs/operating.md#kyverno-has-lost-policies
  - alert: KyvernoPoliciesNotReady
    expr: count(count by (policy_namespace, policy_name) (kyverno_policy_rule_info_total{status_ready="false"} == 1))
    for: 10m
    labels:
      severity: warning
    annotations:
      summary: "Kyverno policies that are not Ready: {{ $value }}. Run unwedge check."
      runbook_url: docs/operating.md#kyverno-has-lost-policies
