{{- if .Values.operator.enabled }}
{{- $it := list $ "operator" }}
{{- $name := printf "selvedge-operator-%s" .Release.Namespace }}
{{ include "selvedge.account" $it }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "selvedge.metadata" $it | nindent 2 }}
rules: {{- include "selvedge.leaseRules" "selvedge-operator" | nindent 2 }}
---
# It can delete neither a namespace nor a policy, and can read no Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "selvedge.labels" $it | nindent 4 }}
rules:
  - apiGroups: [selvedge.dev]
    resources: [tfrclusters, tfrtenants]
    verbs: [list, watch]
  - apiGroups: [selvedge.dev]
    resources: [tfrclusters/status, tfrtenants/status]
    verbs: [patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [tfrclusters.selvedge.dev, tfrtenants.selvedge.dev]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch, create, patch]
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  - apiGroups: [networking.istio.io]
    resources: [destinationrules, envoyfilters, gateways, virtualservices]
    verbs: [list, watch]
  - apiGroups: [networking.istio.io]
    resources: [destinationrules]
    resourceNames: [default]
    verbs: [create, patch]
  - apiGroups: [security.istio.io]
    resources: [authorizationpolicies, peerauthentications]
    verbs: [list, watch]
  - apiGroups: [security.istio.io]
    resources: [authorizationpolicies, peerauthentications]
    resourceNames: [default]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "selvedge.labels" $it | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: {{- include "selvedge.subjects" $it | nindent 2 }}
{{- range $namespace := prepend .Values.operator.gatewayNamespaces "default" | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels: {{- include "selvedge.labels" $it | nindent 4 }}
rules:
  {{- if eq $namespace "default" }}
  # The events of cluster-scoped objects are kept here.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  {{- end }}
  {{- if has $namespace $.Values.operator.gatewayNamespaces }}
  - apiGroups: [networking.istio.io]
    resources: [envoyfilters, gateways, virtualservices]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    resourceNames: [selvedge-ingress]
    verbs: [create, patch, delete]
  # To tell whether the gateway's selector matches any, and on which ports they listen.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote $namespace }}
  labels: {{- include "selvedge.labels" $it | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{- include "selvedge.subjects" $it | nindent 2 }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "selvedge.metadata" $it | nindent 2 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: {{- include "selvedge.selector" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "selvedge.labels" $it | nindent 8 }}
    spec:
      {{- include "selvedge.pod" $it | nindent 6 }}
      containers:
        - {{- include "selvedge.container" $it | nindent 10 }}
            {{- with .Values.operator.istioRevision }}
            - {name: SELVEDGE_ISTIO_REVISION, value: {{ quote . }}}
            {{- end }}
{{- end }}
