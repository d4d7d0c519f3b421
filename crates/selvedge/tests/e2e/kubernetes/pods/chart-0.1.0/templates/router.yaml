{{- if .Values.controller.enabled }}
{{- $it := list $ "router" }}
{{- $service := .Values.router.service }}
{{- $config := "/etc/selvedge/router" }}
{{- $certificates := "/etc/skupper-router-certs" }}
{{ include "selvedge.account" $it }}
---
# It can read its own files, and nothing else.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "selvedge.metadata" $it | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [iofog-router]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [router-site-server, router-local-server]
    verbs: [list, watch]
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
      # The kubelet would bring a changed ConfigMap or Secret, and so a revocation, minutes late.
      initContainers:
        - name: files
          {{- include "selvedge.image" $it | nindent 10 }}
          args: [hub-files]
          restartPolicy: Always
          resources: {{ toJson .Values.router.filesResources }}
          ports:
            - {name: files, containerPort: 9091}
          # The router starts once the controller has written its files.
          startupProbe:
            httpGet: {path: /readyz, port: files}
            periodSeconds: 1
            failureThreshold: 600
          livenessProbe:
            httpGet: {path: /healthz, port: files}
            timeoutSeconds: 5
          env:
            - {name: SELVEDGE_METRICS_LISTEN, value: "0.0.0.0:9091"}
            - {name: SELVEDGE_LOG_FORMAT, value: {{ quote .Values.logFormat }}}
            - {name: SELVEDGE_CONFIG_DIR, value: {{ $config }}}
            - {name: SELVEDGE_CERTIFICATE_DIR, value: {{ $certificates }}}
          volumeMounts:
            - {name: config, mountPath: {{ $config }}}
            - {name: certificates, mountPath: {{ $certificates }}}
      containers:
        - {{- include "selvedge.container" $it | nindent 10 }}
            - {name: QDROUTERD_CONF, value: {{ $config }}/skrouterd.json}
            - {name: SELVEDGE_POLICY, value: {{ $config }}/policy.json}
          volumeMounts:
            - {name: config, mountPath: {{ $config }}, readOnly: true}
            - {name: certificates, mountPath: {{ $certificates }}, readOnly: true}
      volumes:
        - {name: config, emptyDir: {medium: Memory}}
        - {name: certificates, emptyDir: {medium: Memory}}
{{- end }}
