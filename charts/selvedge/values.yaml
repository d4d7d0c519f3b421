image:
  # Built from the repository's Dockerfile.
  repository: selvedge
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# text or json
logFormat: text

# How long a stopping hub or replica serves on, until proxies and load balancers have heard of it.
shutdownDelaySeconds: 5

# The fabric's control plane: the controller, and with it the hubs.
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
    # With NodePort. If empty, the port of publicUrl, if that is from 30000 to 32767.
    nodePort: ""
    # Local shows the controller each client's address. If empty: Local for a LoadBalancer, and
    # Cluster for a NodePort, which with Local answers only on the pod's own node.
    externalTrafficPolicy: ""
    loadBalancerSourceRanges: []
    annotations: {}
  # Stops the controllers, and starts the pod `restore`, which waits for a backup on its input.
  restoring: false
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

# The hubs.
router:
  # The name or address at which nodes reach the first. If empty, its load balancer's address.
  host: ""
  service:
    # With NodePort, the three ports are also the node ports: choose them from 30000 to 32767.
    type: LoadBalancer
    messagingPort: 5671
    edgePort: 45671
    interRouterPort: 55671
    # As the controller's.
    externalTrafficPolicy: ""
    loadBalancerSourceRanges: []
    annotations: {}
  # The second hub, with a Service of its own.
  standby:
    enabled: true
    # If empty, its load balancer's address; with NodePort, router.host.
    host: ""
    # The keys of router.service that differ, each taken whole. With NodePort, its ports are by
    # default 100 above the first's.
    service: {}
  # A Service in front of both hubs' native gateway, which a TFRCluster on the controller starts.
  gateway:
    enabled: false
    type: LoadBalancer
    # Each `targetPort` is the TFRCluster's ingress.port or ingress.tls.port.
    ports:
      - {name: http, port: 80, targetPort: 80}
      - {name: https, port: 443, targetPort: 443}
    # As the controller's. X-Real-IP and allowedClients need Local.
    externalTrafficPolicy: ""
    loadBalancerSourceRanges: []
    annotations: {}
  # How long connections that entered at a stopping hub may run on.
  drainSeconds: 10
  # An upgrade to this image.tag goes ahead even while router-1 is the only hub that is ready.
  forceTag: ""
  # Further variables of `selvedge agent`, as in a pod's `env`.
  env: []
  resources:
    requests: {cpu: 100m, memory: 64Mi}
  nodeSelector: {}
  tolerations: []

# It takes effect only where the cluster's network enforces NetworkPolicies.
networkPolicy:
  enabled: true
  # Who may reach ClusterIP Services and the metrics: by default, every pod but the tenants'.
  clients:
    - namespaceSelector:
        matchExpressions: [{key: selvedge.dev/tenant, operator: DoesNotExist}]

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
