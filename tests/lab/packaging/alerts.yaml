# For promtool test rules. ALERTS holds exactly the alerts that fire, so each case also shows the others silent.
rule_files: [../../../manifests/alerts.yaml]
evaluation_interval: 1m
tests:
- name: a healthy cluster with brief trouble, a short pause and no Kyverno
  interval: 1m
  input_series:
  - {series: 'unwedge_build_info', values: 1x60}
  - {series: 'up{job="unwedge"}', values: 1x60}
  - {series: 'unwedge_last_opening_timestamp_seconds', values: 0x60}
  - {series: 'unwedge_paused_until_timestamp_seconds', values: 0 600x9 0x50}
  - {series: 'unwedge_shadow', values: 0x60}
  - {series: 'apiserver_resource_objects{group="policies.kyverno.io",resource="validatingpolicies"}', values: 0x60}
  - {series: 'unwedge_api_up', values: 0 0 1x58}
  - {series: 'unwedge_credential_expiry_timestamp_seconds', values: 31536000x60}
  - {series: 'unwedge_webhook_state{name="w",state="failing"}', values: 1 1 stale}
  - {series: 'unwedge_webhook_opened_timestamp_seconds{name="w"}', values: 0 0 0 stale}
  promql_expr_test:
  - {eval_time: 50m, expr: 'max_over_time(ALERTS{alertstate="firing"}[1h])', exp_samples: []}
- name: trouble with webhooks and the credential
  interval: 1m
  input_series:
  - {series: 'unwedge_build_info', values: 1x60}
  - {series: 'unwedge_permissions_ok', values: 0x60}
  - {series: 'unwedge_credential_expiry_timestamp_seconds', values: 86400x60}
  - {series: 'unwedge_webhook_state{name="a",state="cannot-open",instance="cp1"}', values: 1x60}
  - {series: 'unwedge_webhook_state{name="a",state="failing",instance="cp2"}', values: 1x60}
  - {series: 'unwedge_webhook_state{name="b",state="contested"}', values: 1x60}
  - {series: 'unwedge_webhook_opened_timestamp_seconds{name="c",remedy="drop"}', values: 0x60}
  promql_expr_test:
  - eval_time: 14m
    expr: ALERTS{alertname="UnwedgeWebhookOpenTooLong"}
    exp_samples: []
  - eval_time: 20m
    expr: count by (alertname, name) (ALERTS{alertstate="firing"})
    exp_samples:
    - {labels: '{alertname="UnwedgeWebhookFailing",name="a"}', value: 1}
    - {labels: '{alertname="UnwedgeWebhookContested",name="b"}', value: 1}
    - {labels: '{alertname="UnwedgeWebhookOpenTooLong",name="c"}', value: 1}
    - {labels: '{alertname="UnwedgeAgentCannotAct"}', value: 1}
    - {labels: '{alertname="UnwedgeCredentialExpiring"}', value: 1}
- name: a drill that nobody ends, and issued credentials of which one is not renewed
  interval: 1m
  input_series:
  - {series: 'unwedge_build_info', values: 1x60}
  - {series: 'unwedge_webhook_state{configuration="unwedge-drill",state="failing"}', values: 1x60}
  - {series: 'unwedge_webhook_opened_timestamp_seconds{configuration="unwedge-drill"}', values: 0x60}
  - {series: 'unwedge_credential_expiry_timestamp_seconds{instance="cp1"}', values: 86400x60}
  - {series: 'unwedge_credential_renewal_overdue{instance="cp1"}', values: 0x60}
  - {series: 'unwedge_credential_renewal_overdue{instance="cp2"}', values: 1x60}
  promql_expr_test:
  - eval_time: 30m
    expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
    exp_samples: [{labels: '{alertname="UnwedgeCredentialExpiring",instance="cp2"}', value: 1}]
- name: one agent down, then all gone
  interval: 1m
  input_series:
  - {series: 'unwedge_build_info{instance="cp1"}', values: 1x15 stale}
  - {series: 'up{job="unwedge",instance="cp2"}', values: 0x15 stale}
  promql_expr_test:
  - eval_time: 12m
    expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
    exp_samples: [{labels: '{alertname="UnwedgeAgentAbsent",instance="cp2"}', value: 1}]
  - {eval_time: 30m, expr: *firing, exp_samples: [{labels: '{alertname="UnwedgeAgentAbsent"}', value: 1}]}
- name: Kyverno's policies become not Ready, few, then none
  interval: 1m
  input_series:
  - {series: 'unwedge_build_info', values: 1x90}
  - {series: 'kyverno_info', values: 1x90}
  - {series: 'apiserver_storage_objects{resource="validatingpolicies.policies.kyverno.io"}', values: 0x90}
  - {series: 'kyverno_policy_rule_info_total{policy_name="a",rule_name="x",status_ready="true"}', values: 1x50 stale}
  - {series: 'kyverno_policy_rule_info_total{policy_name="a",rule_name="y",status_ready="true"}', values: 1x50 stale}
  - {series: 'kyverno_policy_rule_info_total{policy_name="b",status_ready="true"}', values: 1x20 stale}
  - {series: 'kyverno_policy_rule_info_total{policy_name="c",status_ready="false"}', values: 1x20 stale}
  promql_expr_test:
  - {eval_time: 15m, expr: *firing, exp_samples: [{labels: '{alertname="KyvernoPoliciesNotReady"}', value: 1}]}
  - {eval_time: 40m, expr: *firing, exp_samples: [{labels: '{alertname="KyvernoHasFewPolicies"}', value: 1}]}
  - {eval_time: 70m, expr: *firing, exp_samples: [{labels: '{alertname="KyvernoHasNoPolicies"}', value: 1}]}

- name: an opening between two scrapes, while Prometheus was down and the agent restarted
  interval: 1m
  input_series:
  - {series: 'unwedge_build_info', values: 1x90}
  - {series: 'unwedge_openings_total', values: 0x4 _x10 0x76}
  - {series: 'unwedge_last_opening_timestamp_seconds', values: 0x4 _x10 420x76}
  promql_expr_test:
  - {eval_time: 4m, expr: *firing, exp_samples: []}
  - {eval_time: 15m, expr: *firing, exp_samples: [{labels: '{alertname="UnwedgeWebhookWasOpened"}', value: 1}]}
  - {eval_time: 70m, expr: *firing, exp_samples: []}

- name: an opening by the first release
  interval: 1m
  input_series:
  - {series: 'unwedge_build_info', values: 1x90}
  - {series: 'unwedge_openings_total', values: 0x9 1x80}
  promql_expr_test:
  - {eval_time: 9m, expr: *firing, exp_samples: []}
  - {eval_time: 10m, expr: *firing, exp_samples: [{labels: '{alertname="UnwedgeWebhookWasOpened"}', value: 1}]}
  - {eval_time: 80m, expr: *firing, exp_samples: []}

- name: an agent left paused, and in shadow mode
  interval: 1m
  input_series:
  - {series: 'unwedge_build_info', values: 1x1500}
  - {series: 'unwedge_shadow', values: 1x1500}
  - {series: 'unwedge_paused_until_timestamp_seconds', values: 3600x59 0x1440}
  promql_expr_test:
  - {eval_time: 20m, expr: *firing, exp_samples: [{labels: '{alertname="UnwedgePaused"}', value: 1}]}
  - {eval_time: 23h, expr: *firing, exp_samples: []}
  - {eval_time: 25h, expr: *firing, exp_samples: [{labels: '{alertname="UnwedgeAgentInShadowMode"}', value: 1}]}

- name: Kyverno 1.13 loses its policies
  interval: 1m
  input_series:
  - {series: 'unwedge_build_info', values: 1x90}
  - {series: 'kyverno_client_queries_total', values: 5x90}
  - {series: 'kyverno_policy_rule_info_total{policy_name="a",status_ready="true"}', values: 1x20 stale}
  promql_expr_test:
  - {eval_time: 15m, expr: *firing, exp_samples: []}
  - {eval_time: 30m, expr: *firing, exp_samples: [{labels: '{alertname="KyvernoHasNoPolicies"}', value: 1}]}

- name: Kyverno 1.19 has CEL policies only, and loses all that admit anything
  interval: 1m
  input_series:
  - {series: 'unwedge_build_info', values: 1x90}
  - {series: 'kyverno_info', values: 1x90}
  - {series: 'apiserver_resource_objects{group="policies.kyverno.io",resource="validatingpolicies",instance="cp1"}', values: 11x40 0x50}
  - {series: 'apiserver_resource_objects{group="policies.kyverno.io",resource="validatingpolicies",instance="cp2"}', values: 11x10 -1x80}
  - {series: 'apiserver_resource_objects{group="policies.kyverno.io",resource="deletingpolicies",instance="cp1"}', values: 1x90}
  promql_expr_test:
  - {eval_time: 35m, expr: *firing, exp_samples: []}
  - {eval_time: 50m, expr: *firing, exp_samples: [{labels: '{alertname="KyvernoHasNoPolicies"}', value: 1}]}

- name: Kyverno 1.19 without the API server's metrics may have CEL policies
  interval: 1m
  input_series:
  - {series: 'unwedge_build_info', values: 1x90}
  - {series: 'kyverno_info', values: 1x90}
  - {series: 'kyverno_client_queries_total', values: 5x90}
  promql_expr_test:
  - {eval_time: 30m, expr: *firing, exp_samples: []}
