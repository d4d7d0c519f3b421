# promtool test rules alerts.test.yml
#
# Each series is healthy for an hour, and then is not.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'selvedge_controller_revision', values: '7x60 stale'}
      - {series: 'selvedge_controller_problems{kind="linkDown", severity="error"}', values: '0x60 2x90'}
      - {series: 'selvedge_controller_problems{kind="agentRevoked", severity="error"}', values: '1x150'}
      - {series: 'selvedge_controller_problems{kind="tagUnmatched", severity="warning"}', values: '1x150'}
      - {series: 'selvedge_controller_nodes{state="online"}', values: '99x60 60x90'}
      - {series: 'selvedge_controller_nodes{state="offline"}', values: '1x60 40x90'}
      - {series: 'selvedge_controller_first_expiry_timestamp_seconds', values: '1213200x150'}
      - {series: 'selvedge_router_upstream_up{address="hub:45671"}', values: '1x60 0x90'}
      - {series: 'selvedge_router_links{role="edge", state="up"}', values: '3x150'}
      - {series: 'selvedge_router_links_lost_total', values: '0x60 0+1x90'}
      - {series: 'selvedge_router_connections_total{outcome="ok"}', values: '0+100x150'}
      - {series: 'selvedge_router_connections_total{outcome="timedOut"}', values: '0+1x60 60+20x90'}
      - {series: 'selvedge_gateway_requests_total{class="2xx"}', values: '0+100x150'}
      - {series: 'selvedge_gateway_requests_total{class="5xx"}', values: '0+1x60 60+20x90'}
    promql_expr_test:
      - expr: ALERTS
        eval_time: 59m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 140m
        exp_samples:
          - {labels: '{alertname="SelvedgeControllerAbsent"}', value: 1}
          - {labels: '{alertname="SelvedgeProblem"}', value: 1}
          - {labels: '{alertname="SelvedgeManyNodesOffline"}', value: 1}
          - {labels: '{alertname="SelvedgeCertificateEnding"}', value: 1}
          - {labels: '{alertname="SelvedgeUpstreamDown"}', value: 1}
          - {labels: '{alertname="SelvedgeLinksFlapping"}', value: 1}
          - {labels: '{alertname="SelvedgeConnectionsFailing"}', value: 1}
          - {labels: '{alertname="SelvedgeGatewayErrors"}', value: 1}
