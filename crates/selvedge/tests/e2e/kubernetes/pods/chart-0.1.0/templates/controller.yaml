{{- if .Values.controller.enabled }}
{{- $it := list $ "controller" }}
{{- $values := .Values.controller }}
{{- $database := .Values.database.existingSecret }}
{{- if and (gt (int $values.replicas) 1) (not $database) }}
{{- fail "controller.replicas above 1 needs PostgreSQL; set database.existingSecret" }}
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
    resourceNames: [router-site-server, router-local-server]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [router-site-ca, default-router-local-ca]
    verbs: [get]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch, create, patch, delete]
  {{- include "selvedge.leaseRules" "selvedge-controller" | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "selvedge.metadata" $it | nindent 2 }}
  annotations: {{ toJson $values.service.annotations }}
spec:
  type: {{ $values.service.type }}
  selector: {{- include "selvedge.selector" $it | nindent 4 }}
  ports:
    - {name: controller-api, port: {{ $values.service.port }}, targetPort: 51121}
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
  replicas: {{ $values.replicas }}
  strategy: {type: {{ ternary "Recreate" "RollingUpdate" (not $database) }}}
  selector:
    matchLabels: {{- include "selvedge.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "selvedge.labels" $it | nindent 8 }}
    spec:
      {{- include "selvedge.pod" $it | nindent 6 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "selvedge.selector" $it | nindent 14 }}
      containers:
        - {{- include "selvedge.container" $it | nindent 10 }}
            - {name: CONTROL_PLANE, value: kubernetes}
            - {name: CONTROLLER_NAMESPACE, value: {{ quote .Release.Namespace }}}
            - name: CONTROLLER_PUBLIC_URL
              value: {{ $values.publicUrl | default (printf "https://controller.%s.svc.cluster.local:%v" .Release.Namespace $values.service.port) | quote }}
            - {name: SELVEDGE_DATA_DIR, value: /var/lib/selvedge/controller}
            - {name: SELVEDGE_CONFIG, value: /var/lib/selvedge/controller/admin.yaml}
            {{- with .Values.router.host }}
            - {name: SELVEDGE_ROUTER_HOST, value: {{ quote . }}}
            {{- end }}
            {{- with $values.adminSecret }}
            - name: OIDC_BOOTSTRAP_ADMIN_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: password}}
            {{- end }}
            {{- with $database }}
            - name: SELVEDGE_DATABASE
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: url}}
            - {name: SELVEDGE_KEY_FILE, value: /etc/selvedge/database/key}
            {{- end }}
            {{- range $values.env }}
            - {{ toJson . }}
            {{- end }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/selvedge}
            {{- if $database }}
            - {name: key, mountPath: /etc/selvedge/database, readOnly: true}
            {{- end }}
      volumes:
        {{- if $database }}
        - {name: data, emptyDir: {}}
        - name: key
          secret: {secretName: {{ quote $database }}, items: [{key: key, path: key}]}
        {{- else }}
        - {name: data, persistentVolumeClaim: {claimName: controller}}
        {{- end }}
{{- end }}
