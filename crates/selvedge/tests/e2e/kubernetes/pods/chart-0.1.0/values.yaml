image:
  # Built from the repository's Dockerfile.
  repository: selvedge
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# text or json
logFormat: text

# The fabric's control plane: the controller, and with it the hub router.
controller:
  enabled: true
  # Where nodes reach the controller, as https://HOST:51121. If empty, only pods can join.
  publicUrl: ""
  # More than one needs database.existingSecret.
  replicas: 1
  # A Secret with the first admin's `password`. If empty, one is generated.
  adminSecret: ""
  service:
    type: LoadBalancer
    port: 51121
    annotations: {}
  # For SQLite. The claim outlives the release.
  persistence:
    size: 1Gi
    storageClass: ""
  # Further variables of `selvedge controller`, as in a pod's `env`.
  env: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []

database:
  # A Secret with an external PostgreSQL's `url`, and the `key` (64 hex digits) that encrypts
  # secrets in it. If empty, the controller keeps SQLite on a volume.
  existingSecret: ""

router:
  # The name or address at which nodes reach the hub. If empty, its load balancer's address.
  host: ""
  service:
    # With NodePort, the three ports are also the node ports: choose them from 30000 to 32767.
    type: LoadBalancer
    messagingPort: 5671
    edgePort: 45671
    interRouterPort: 55671
    annotations: {}
  resources:
    requests: {cpu: 100m, memory: 64Mi}
  # Of the sidecar that copies the hub's ConfigMap and Secrets into its files.
  filesResources:
    requests: {cpu: 10m, memory: 32Mi}
  nodeSelector: {}
  tolerations: []

# The tenant operator. It needs Istio.
operator:
  enabled: true
  replicas: 1
  # Where it may write a TFRCluster's objects. Each namespace must exist.
  gatewayNamespaces: [istio-ingress]
  # The Istio revision that injects tenants' sidecars, if it is not the default one.
  istioRevision: ""
  resources:
    requests: {cpu: 50m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []
