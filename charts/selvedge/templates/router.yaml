{{- if .Values.controller.enabled }}
{{- $it := list $ "router" }}
{{- $values := .Values.router }}
{{- $ports := dict "router-message" "messagingPort" "router-edge" "edgePort" "router-interior" "interRouterPort" }}
{{- /* An update stops router-1 first, however router-0 is doing. */}}
{{- $ready := dict }}
{{- range $name := list "router-0" "router-1" }}
{{- $pod := lookup "v1" "Pod" $.Release.Namespace $name }}
{{- range dig "status" "conditions" list $pod }}
{{- if and (eq .type "Ready") (eq .status "True") }}
{{- $_ := set $ready $name (first $pod.spec.containers).image }}
{{- end }}
{{- end }}
{{- end }}
{{- $image := (include "selvedge.image" $it | fromYaml).image }}
{{- $tag := splitList ":" $image | last }}
{{- if and (hasKey $ready "router-1") (not (hasKey $ready "router-0")) }}
{{- if not (or (hasSuffix $image (get $ready "router-1")) (eq $tag (include "selvedge.tag" $values.forceTag))) }}
{{- fail (printf "a new image would stop router-1, the only hub that is ready; wait for router-0, or accept the outage with --set router.forceTag=%s" $tag) }}
{{- end }}
{{- end }}
{{- $hubs := dict "router" $values.service }}
{{- if dig "standby" "enabled" false $values }}
{{- $standby := deepCopy $values.service }}
{{- if eq $standby.type "NodePort" }}
{{- range $ports }}
{{- $port := get $standby . | int }}
{{- $_ := set $standby . (gt $port 32667 | ternary (sub $port 100) (add $port 100)) }}
{{- end }}
{{- end }}
{{- range $key, $value := $values.standby.service }}
{{- $_ := set $standby $key $value }}
{{- end }}
{{- $_ := set $hubs "router-standby" $standby }}
{{ include "selvedge.budget" $it }}
---
{{- end }}
# It has no rights, and its pods get no token.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "selvedge.metadata" $it | nindent 2 }}
automountServiceAccountToken: false
{{- range $name, $service := $hubs }}
---
# The controller reads a hub's ports and address from its Service.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "selvedge.labels" $it | nindent 4 }}
  annotations: {{ toJson $service.annotations }}
spec:
  {{- include "selvedge.serviceType" $service | nindent 2 }}
  # A new pod is ready only once the nodes have linked to it.
  publishNotReadyAddresses: true
  selector: {{- include "selvedge.selector" $it | nindent 4 }}
    statefulset.kubernetes.io/pod-name: {{ eq $name "router" | ternary "router-0" "router-1" }}
  ports:
    {{- range $port, $key := $ports }}
    - name: {{ $port }}
      port: {{ get $service $key }}
      {{- if eq $service.type "NodePort" }}
      nodePort: {{ get $service $key }}
      {{- end }}
    {{- end }}
{{- end }}
{{- $hasGateway := dig "gateway" "enabled" false $values }}
{{- if $hasGateway }}
---
apiVersion: v1
kind: Service
metadata:
  name: router-gateway
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "selvedge.labels" $it | nindent 4 }}
  annotations: {{ toJson $values.gateway.annotations }}
spec:
  {{- include "selvedge.serviceType" $values.gateway | nindent 2 }}
  selector: {{- include "selvedge.selector" $it | nindent 4 }}
  ports: {{ toJson $values.gateway.ports }}
{{- end }}
{{- if dig "networkPolicy" "enabled" false .Values.AsMap }}
{{- $open := list }}
{{- range $service := $hubs }}
{{- range $ports }}
{{- $open = append $open (get $service . | int) }}
{{- end }}
{{- end }}
{{- range ternary $values.gateway.ports list $hasGateway }}
{{- $open = append $open (.targetPort | default .port | int) }}
{{- end }}
{{- range $component, $open := dict "router" (uniq $open) "controller" (list 51121) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "selvedge.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "selvedge.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        {{- range $open }}
        - {port: {{ . }}, protocol: TCP}
        {{- end }}
    {{- /* A rule without peers would admit anyone. */}}
    {{- with $.Values.networkPolicy.clients }}
    - from: {{ toJson . }}
    {{- end }}
{{- end }}
---
# The controller adds the ports of its LoadBalancer and NodePort Services.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: router-outside
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "selvedge.labels" $it | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "selvedge.selector" $it | nindent 6 }}
  policyTypes: [Ingress]
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "selvedge.metadata" $it | nindent 2 }}
spec:
  replicas: {{ len $hubs }}
  serviceName: router
  # Neither hub needs the other in order to start. An update stops router-1 at once, even if router-0
  # is down, and router-0 only when router-1 is ready again.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "selvedge.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "selvedge.labels" $it | nindent 8 }}
    spec:
      {{- include "selvedge.pod" $it | nindent 6 }}
        # For the gateway's 80 and 443.
        sysctls: [{name: net.ipv4.ip_unprivileged_port_start, value: "0"}]
      {{- include "selvedge.spread" $it | nindent 6 }}
      terminationGracePeriodSeconds: {{ add 10 .Values.shutdownDelaySeconds $values.drainSeconds }}
      containers:
        - {{- include "selvedge.container" $it | nindent 10 }}
            - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: SELVEDGE_IDENTITY, value: /etc/selvedge/identity/$(POD)}
            - {name: SELVEDGE_DATA_DIR, value: /var/lib/selvedge/agent}
            - {name: SELVEDGE_DRAIN_SECONDS, value: {{ quote $values.drainSeconds }}}
            {{- range $values.env }}
            - {{ toJson . }}
            {{- end }}
          {{- include "selvedge.linger" $it | nindent 10 }}
          volumeMounts:
            - {name: identity, mountPath: /etc/selvedge/identity, readOnly: true}
            - {name: data, mountPath: /var/lib/selvedge}
      volumes:
        # The controller writes it, and a pod starts once it is there.
        - {name: identity, secret: {secretName: router-identity, defaultMode: 0440}}
        # The last plan, which outlasts a restart of the container or of its machine.
        - {name: data, emptyDir: {}}
{{- end }}
