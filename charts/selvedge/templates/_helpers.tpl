{{/* Each takes (list $ COMPONENT), where COMPONENT is also a key of the values. */}}

{{- define "selvedge.selector" -}}
app.kubernetes.io/name: selvedge
datasance.com/component: {{ index . 1 }}
{{- end }}

{{- define "selvedge.labels" -}}
{{- $ := index . 0 -}}
{{ include "selvedge.selector" . }}
app.kubernetes.io/component: {{ index . 1 }}
app.kubernetes.io/instance: {{ $.Release.Name | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
{{- end }}

{{/* The metadata of an object that is named for its component. */}}
{{- define "selvedge.metadata" -}}
name: {{ index . 1 }}
namespace: {{ (index . 0).Release.Namespace | quote }}
labels: {{- include "selvedge.labels" . | nindent 2 }}
{{- end }}

{{- define "selvedge.subjects" -}}
- kind: ServiceAccount
  name: {{ index . 1 }}
  namespace: {{ (index . 0).Release.Namespace | quote }}
{{- end }}

{{- define "selvedge.pod" -}}
{{- $ := index . 0 -}}
{{- $values := index $.Values (index . 1) -}}
serviceAccountName: {{ index . 1 }}
enableServiceLinks: false
imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Takes a tag. One of digits alone comes back from a file or a release as a float. */}}
{{- define "selvedge.tag" -}}
{{ and (kindIs "float64" .) (eq (floor .) .) | ternary (int64 .) . }}
{{- end }}

{{- define "selvedge.image" -}}
{{- $ := index . 0 -}}
image: {{ printf "%s:%s" $.Values.image.repository (default $.Chart.AppVersion $.Values.image.tag | include "selvedge.tag") | quote }}
imagePullPolicy: {{ $.Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* It ends inside `env`, for the caller to go on. */}}
{{- define "selvedge.container" -}}
{{- $ := index . 0 -}}
name: {{ index . 1 }}
{{ include "selvedge.image" . }}
args: [{{ eq (index . 1) "router" | ternary "agent" (index . 1) }}]
resources: {{ toJson (index $.Values (index . 1)).resources }}
ports:
  - {name: metrics, containerPort: 9090}
startupProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 2
  failureThreshold: 150
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 5
env:
  - {name: SELVEDGE_METRICS_LISTEN, value: "0.0.0.0:9090"}
  - {name: SELVEDGE_LOG_FORMAT, value: {{ $.Values.logFormat | quote }}}
{{- end }}

{{/* Keeps replicas apart, where the cluster has room. */}}
{{- define "selvedge.spread" -}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "selvedge.selector" . | nindent 8 }}
{{- end }}

{{/* A stopping pod serves on until proxies and balancers have heard. Kubernetes 1.29 cannot sleep. */}}
{{- define "selvedge.linger" -}}
{{- $ := index . 0 -}}
{{- if and $.Values.shutdownDelaySeconds (semverCompare ">=1.30.0-0" $.Capabilities.KubeVersion.Version) -}}
lifecycle:
  preStop: {sleep: {seconds: {{ $.Values.shutdownDelaySeconds }}}}
{{- end }}
{{- end }}

{{- define "selvedge.budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "selvedge.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "selvedge.selector" . | nindent 6 }}
{{- end }}

{{/* Takes a Service's values. With Local, a NodePort would answer only on the pod's own node. */}}
{{- define "selvedge.serviceType" -}}
type: {{ .type }}
{{- if ne .type "ClusterIP" }}
externalTrafficPolicy: {{ .externalTrafficPolicy | default (eq .type "LoadBalancer" | ternary "Local" "Cluster") }}
{{- end }}
{{- with .loadBalancerSourceRanges }}
loadBalancerSourceRanges: {{ toJson . }}
{{- end }}
{{- end }}

{{/* Takes the Lease's name. `create` cannot be limited to a name. */}}
{{- define "selvedge.leaseRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ . }}]
  verbs: [get, patch]
{{- end }}

{{/* A ServiceAccount, and its binding to the Role of the same name. */}}
{{- define "selvedge.account" -}}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "selvedge.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "selvedge.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ index . 1 }}}
subjects: {{- include "selvedge.subjects" . | nindent 2 }}
{{- end }}
