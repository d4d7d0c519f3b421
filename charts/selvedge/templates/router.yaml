{{- if .Values.controller.enabled }}
{{- $it := list $ "router" }}
{{- $service := .Values.router.service }}
{{- $profiles := list "router-site-server" "router-local-server" }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "selvedge.metadata" $it | nindent 2 }}
automountServiceAccountToken: false
---
# The controller reads the hub's ports and address from this Service.
apiVersion: v1
kind: Service
metadata: {{- include "selvedge.metadata" $it | nindent 2 }}
  annotations: {{ toJson $service.annotations }}
spec:
  type: {{ $service.type }}
  selector: {{- include "selvedge.selector" $it | nindent 4 }}
  ports:
    {{- range $name, $port := dict "router-message" $service.messagingPort "router-edge" $service.edgePort "router-interior" $service.interRouterPort }}
    - name: {{ $name }}
      port: {{ $port }}
      {{- if eq $service.type "NodePort" }}
      nodePort: {{ $port }}
      {{- end }}
    {{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "selvedge.metadata" $it | nindent 2 }}
spec:
  # Two pods would be two routers with one identity.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "selvedge.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "selvedge.labels" $it | nindent 8 }}
    spec:
      {{- include "selvedge.pod" $it | nindent 6 }}
      containers:
        - {{- include "selvedge.container" $it | nindent 10 }}
            - {name: QDROUTERD_CONF, value: /etc/selvedge/router/skrouterd.json}
            - {name: SELVEDGE_POLICY, value: /etc/selvedge/router/policy.json}
          volumeMounts:
            - {name: config, mountPath: /etc/selvedge/router, readOnly: true}
            {{- range $profiles }}
            - {name: {{ . }}, mountPath: /etc/skupper-router-certs/{{ . }}, readOnly: true}
            {{- end }}
      # The controller writes these, and the pod waits for them.
      volumes:
        - {name: config, configMap: {name: iofog-router}}
        {{- range $profiles }}
        - {name: {{ . }}, secret: {secretName: {{ . }}}}
        {{- end }}
{{- end }}
