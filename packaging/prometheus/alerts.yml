# Example alerts for Selvedge. Add this file to `rule_files` in prometheus.yml.
#
# The first group needs only the controller to be scraped, so it covers nodes behind NAT. Every
# replica reports the whole fleet, which is why its rules take the maximum.
groups:
  - name: selvedge-fleet
    rules:
      - alert: SelvedgeControllerAbsent
        expr: absent(selvedge_controller_revision)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No controller is being scraped. Traffic goes on, but nothing can change.

      - alert: SelvedgeProblem
        expr: max by (kind) (selvedge_controller_problems{severity="error", kind!="agentRevoked"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} of kind {{ $labels.kind }}. `selvedge problems` names each."

      - alert: SelvedgeManyNodesOffline
        expr: >-
          max(selvedge_controller_nodes{state="offline"})
          > max(selvedge_controller_nodes{state="online"}) / 4 + 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} nodes are out of touch with the controller."

      - alert: SelvedgeCertificateEnding
        expr: min(selvedge_controller_first_expiry_timestamp_seconds) - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A certificate in use ends within 14 days. `selvedge problems` names it.

  - name: selvedge-nodes
    rules:
      - alert: SelvedgeUpstreamDown
        expr: selvedge_router_upstream_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no link to {{ $labels.address }}."

      - alert: SelvedgeLinksFlapping
        expr: >-
          increase(selvedge_router_links_lost_total[15m])
          > 5 + sum without (role, state) (selvedge_router_links)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing links."

      - alert: SelvedgeConnectionsFailing
        expr: >-
          sum without (outcome) (rate(selvedge_router_connections_total{outcome!="ok"}[5m]))
          / sum without (outcome) (rate(selvedge_router_connections_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of connections through {{ $labels.instance }} reach no backend."

      - alert: SelvedgeGatewayErrors
        expr: >-
          sum without (class) (rate(selvedge_gateway_requests_total{class="5xx"}[5m]))
          / sum without (class) (rate(selvedge_gateway_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of requests to the gateway on {{ $labels.instance }} fail."
