{{- if .Values.controller.enabled }}
{{- $it := list $ "controller" }}
{{- $values := .Values.controller }}
{{- $database := .Values.database.existingSecret }}
{{- if and (gt (int $values.replicas) 1) (not $database) }}
{{- fail "controller.replicas above 1 needs PostgreSQL; set database.existingSecret" }}
{{- end }}
{{- if not (hasKey .Values.router "standby") }}
{{- fail "the values are an earlier chart's; upgrade with --reset-then-reuse-values, not --reuse-values" }}
{{- end }}
{{ include "selvedge.account" $it }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "selvedge.metadata" $it | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [iofog-router]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [router-identity, router-site-server, router-local-server]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [router-site-ca, default-router-local-ca]
    verbs: [get]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, create, patch, delete]
  # The owner of its objects, so that they are uninstalled with it.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [controller]
    verbs: [list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    resourceNames: [router-outside]
    verbs: [list, watch, patch]
  {{- include "selvedge.leaseRules" "selvedge-controller" | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "selvedge.metadata" $it | nindent 2 }}
  annotations: {{ toJson $values.service.annotations }}
spec:
  {{- include "selvedge.serviceType" $values.service | nindent 2 }}
  selector: {{- include "selvedge.selector" $it | nindent 4 }}
  ports:
    - name: controller-api
      port: {{ $values.service.port }}
      targetPort: 51121
      {{- if eq $values.service.type "NodePort" }}
      {{- $named := regexFind ":[0-9]+(/|,|$)" $values.publicUrl | trimAll ":/," | int }}
      {{- with $values.service.nodePort | default (and (ge $named 30000) (le $named 32767) | ternary $named 0) }}
      nodePort: {{ . }}
      {{- end }}
      {{- end }}
{{- if gt (int $values.replicas) 1 }}
---
{{ include "selvedge.budget" $it }}
{{- end }}
{{- if not $database }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "selvedge.metadata" $it | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote $values.persistence.size }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "selvedge.metadata" $it | nindent 2 }}
spec:
  replicas: {{ ternary 0 $values.replicas $values.restoring }}
  {{- if $database }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "selvedge.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "selvedge.labels" $it | nindent 8 }}
    spec:
      {{- include "selvedge.pod" $it | nindent 6 }}
      {{- include "selvedge.spread" $it | nindent 6 }}
      terminationGracePeriodSeconds: {{ add 30 .Values.shutdownDelaySeconds }}
      containers:
        - {{- include "selvedge.container" $it | nindent 10 }}
            - {name: CONTROL_PLANE, value: kubernetes}
            - {name: CONTROLLER_NAMESPACE, value: {{ quote .Release.Namespace }}}
            - name: CONTROLLER_PUBLIC_URL
              value: {{ $values.publicUrl | default (printf "https://controller.%s.svc.cluster.local:%v" .Release.Namespace $values.service.port) | quote }}
            - {name: SELVEDGE_CONFIG, value: /var/lib/selvedge/controller/admin.yaml}
            {{- with .Values.router.host }}
            - {name: SELVEDGE_ROUTER_HOST, value: {{ quote . }}}
            {{- end }}
            {{- if .Values.router.standby.enabled }}
            - {name: SELVEDGE_STANDBY_HUB, value: "true"}
            {{- /* Node ports are on the same machines. Each load balancer has an address of its own. */}}
            {{- with .Values.router.standby.host | default (eq .Values.router.service.type "NodePort" | ternary .Values.router.host "") }}
            - {name: SELVEDGE_STANDBY_HOST, value: {{ quote . }}}
            {{- end }}
            {{- end }}
            {{- with $values.adminSecret }}
            - name: OIDC_BOOTSTRAP_ADMIN_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: password}}
            {{- end }}
            {{- include "selvedge.storage.env" . | nindent 12 }}
          {{- if $database }}
          {{- include "selvedge.linger" $it | nindent 10 }}
          {{- end }}
          {{- include "selvedge.storage.mounts" . | nindent 10 }}
      {{- include "selvedge.storage.volumes" . | nindent 6 }}
{{- if $values.restoring }}
---
# It waits for a backup on its input.
apiVersion: v1
kind: Pod
metadata: {{- include "selvedge.metadata" (list $ "restore") | nindent 2 }}
spec:
  {{- include "selvedge.pod" $it | nindent 2 }}
  automountServiceAccountToken: false
  restartPolicy: Never
  containers:
    - name: restore
      {{- include "selvedge.image" $it | nindent 6 }}
      args: [restore, "-", --replace]
      stdin: true
      stdinOnce: true
      resources: {{ toJson $values.resources }}
      env: {{- include "selvedge.storage.env" . | nindent 8 }}
      {{- include "selvedge.storage.mounts" . | nindent 6 }}
  {{- include "selvedge.storage.volumes" . | nindent 2 }}
{{- end }}
{{- end }}
