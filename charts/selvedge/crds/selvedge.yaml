apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tfrclusters.selvedge.dev
spec:
  group: selvedge.dev
  names:
    categories:
    - selvedge
    kind: TFRCluster
    plural: tfrclusters
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.clusterType
      name: Type
      type: string
    - jsonPath: .status.gateway
      name: Gateway
      type: string
    - jsonPath: .status.tenants
      name: Tenants
      type: integer
    - jsonPath: .status.address
      name: Address
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                pattern: ^[a-z0-9]([a-z0-9-]*[a-z0-9])?$
                type: string
            type: object
          spec:
            description: "The `spec` of a `TFRCluster`: the front door that all tenants share."
            properties:
              clusterType:
                description: Kubernetes only.
                enum:
                - tke
                - kind
                - docker-desktop
                type: string
              ingress:
                properties:
                  accessLog:
                    description: Log one line for each request.
                    type: boolean
                  agents:
                    description: The nodes that run the gateway; the system hubs if absent.
                    items:
                      type: string
                    type: array
                  cors:
                    properties:
                      origins:
                        description: |-
                          Origins such as `https://app.example.com`, or `*`, whose pages may read the gateway's own
                          answers.
                        items:
                          type: string
                        type: array
                    type: object
                  gatewayRef:
                    description: Kubernetes only.
                    properties:
                      name:
                        type: string
                      namespace:
                        description: Where Istio's ingress gateway pods run.
                        type: string
                      selector:
                        additionalProperties:
                          type: string
                        description: "The labels of those pods; `istio: ingress` if empty."
                        type: object
                    type: object
                  hosts:
                    description: "Host names to answer: `*`, `*.example.com`, `app.example.com` or `{tenant}.example.com`."
                    items:
                      type: string
                    type: array
                  plainHttp:
                    description: "What `port` does: `redirect` by default once `tls` is set, and otherwise `serve`."
                    enum:
                    - redirect
                    - serve
                    - "off"
                    type: string
                  port:
                    format: int32
                    minimum: 0
                    type: integer
                  tenantLimits:
                    description: For each tenant that sets none of its own.
                    properties:
                      burst:
                        description: How many requests may arrive at once; one second's worth if absent.
                        format: int32
                        minimum: 0
                        type: integer
                      connections:
                        description: Requests in progress plus open WebSockets.
                        format: int32
                        minimum: 0
                        type: integer
                      megabitsPerSecond:
                        description: >-
                          The tenant's traffic through each hub, in both directions together. No limit if
                          absent.
                        format: int32
                        minimum: 0
                        type: integer
                      requestsPerSecond:
                        format: int32
                        minimum: 0
                        type: integer
                      streams:
                        description: |-
                          The tenant's streams through each hub. If absent, 65,536 or half of the hub's open files.
                          It may open as many each second, and at least 100.
                        format: int32
                        minimum: 0
                        type: integer
                    type: object
                  tls:
                    properties:
                      acme:
                        description: >-
                          Has the controller get and renew a certificate for each name in `hosts`, each
                          tenant's too.
                        properties:
                          caSecret:
                            description: >-
                              A stored secret whose `ca.crt` verifies `directory`, in place of the system's
                              roots.
                            type: string
                          directory:
                            description: The CA's directory URL; Let's Encrypt's if absent.
                            type: string
                          email:
                            description: Where the CA may write to you.
                            type: string
                        type: object
                        x-kubernetes-validations:
                        - message: >-
                            spec.ingress.tls.acme is not available on Kubernetes; have cert-manager fill
                            tls.secretName
                          rule: "false"
                      port:
                        format: int32
                        minimum: 0
                        type: integer
                      secretName:
                        description: >-
                          A stored secret that holds `tls.crt` and `tls.key`. With `acme`, it serves the
                          other names.
                        type: string
                    type: object
                  trustedProxies:
                    description: How many balancers in front append to `X-Forwarded-For`.
                    format: int32
                    minimum: 0
                    type: integer
                type: object
              nodePortConfig:
                properties:
                  httpPort:
                    format: int32
                    minimum: 0
                    type: integer
                  httpsPort:
                    format: int32
                    minimum: 0
                    type: integer
                type: object
              routing:
                description: Where the gateway finds a request's identifiers, and which Service they lead to.
                properties:
                  cookieNames:
                    description: "`tfNamespace` and `tfRobotId` unless set."
                    properties:
                      namespace:
                        type: string
                      robotId:
                        type: string
                    type: object
                  headerNames:
                    description: "`X-TF-Namespace` and `X-TF-RobotId` unless set."
                    properties:
                      namespace:
                        type: string
                      robotId:
                        type: string
                    type: object
                  queryNames:
                    description: "`namespace` and `rid` unless set."
                    properties:
                      namespace:
                        type: string
                      robotId:
                        type: string
                    type: object
                  rules:
                    description: >-
                      The rule with the longest matching prefix decides. Setting rules replaces the
                      default ones.
                    items:
                      properties:
                        login:
                          description: >-
                            Only signed-in users whose Grants let them connect to the target. Not on
                            Kubernetes.
                          type: boolean
                          x-kubernetes-validations:
                          - message: >-
                              spec.routing.rules[].login is not available on Kubernetes; use a gateway on the
                              fabric, or Istio's own authentication
                            rule: "!self"
                        pathPrefix:
                          description: Matches whole path segments; a final slash makes no difference.
                          type: string
                        port:
                          description: "Kubernetes only: the port of that Service."
                          format: int32
                          minimum: 0
                          type: integer
                        require:
                          description: The namespace is always required, and so is a robot id that `target` uses.
                          items:
                            enum:
                            - namespace
                            - robotId
                            type: string
                          type: array
                        target:
                          description: The name of a Service of the tenant. It may contain `{robotId}` once.
                          type: string
                      required:
                      - pathPrefix
                      - target
                      type: object
                    type: array
                type: object
              tkeClusterConfig:
                properties:
                  certificateSecret:
                    description: |-
                      Has that balancer end TLS on port 443, with the certificate whose id is the
                      `qcloud_cert_id` of this Secret in the gateway's namespace.
                    type: string
                  clbId:
                    description: The existing Tencent Cloud load balancer to bind.
                    type: string
                type: object
            type: object
          status:
            properties:
              acceptedSpec:
                description: The spec that is in force. It stays so while a later one is invalid.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              address:
                description: "Of a `TFRCluster`: its load balancer's address."
                type: string
              conditions:
                description: "`Ready` is true once every object is written, and a gateway has pods that can serve it."
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
              gateway:
                description: "Of a `TFRCluster`: its Gateway, as NAMESPACE/NAME."
                type: string
              observedGeneration:
                format: int64
                type: integer
              tenants:
                description: "Of a `TFRCluster`: how many tenants it routes to."
                minimum: 0
                type: integer
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: tfrtenants.selvedge.dev
spec:
  group: selvedge.dev
  names:
    categories:
    - selvedge
    kind: TFRTenant
    plural: tfrtenants
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.extraAllowedNamespaces
      name: Allows
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1
    schema:
      openAPIV3Schema:
        properties:
          metadata:
            properties:
              name:
                maxLength: 63
                pattern: ^[a-z0-9]([a-z0-9-]*[a-z0-9])?$
                type: string
            type: object
          spec:
            description: The `spec` of a `TFRTenant`. The object's name is the tenant's namespace.
            properties:
              allowedClients:
                description: |-
                  Networks such as `192.0.2.0/24`. The gateway refuses this tenant's clients from any other.
                  Not on Kubernetes.
                items:
                  type: string
                type: array
                x-kubernetes-validations:
                - message: >-
                    spec.allowedClients is not available on Kubernetes; use a gateway on the
                    fabric, or an Istio AuthorizationPolicy on the ingress gateway
                  rule: "false"
              extraAllowedNamespaces:
                description: |-
                  Other namespaces whose nodes may reach this tenant's Services. Nodes without a tenant are
                  `default`.
                items:
                  description: A tenant's name, which is also its namespace.
                  type: string
                type: array
              limits:
                description: Overrides the `TFRCluster`'s `ingress.tenantLimits`.
                properties:
                  burst:
                    description: How many requests may arrive at once; one second's worth if absent.
                    format: int32
                    minimum: 0
                    type: integer
                  connections:
                    description: Requests in progress plus open WebSockets.
                    format: int32
                    minimum: 0
                    type: integer
                  megabitsPerSecond:
                    description: >-
                      The tenant's traffic through each hub, in both directions together. No limit if
                      absent.
                    format: int32
                    minimum: 0
                    type: integer
                  requestsPerSecond:
                    format: int32
                    minimum: 0
                    type: integer
                  streams:
                    description: |-
                      The tenant's streams through each hub. If absent, 65,536 or half of the hub's open files.
                      It may open as many each second, and at least 100.
                    format: int32
                    minimum: 0
                    type: integer
                type: object
            type: object
          status:
            properties:
              acceptedSpec:
                description: The spec that is in force. It stays so while a later one is invalid.
                type: object
                x-kubernetes-preserve-unknown-fields: true
              conditions:
                description: "`Ready` is true once every object is written, and a gateway has pods that can serve it."
                items:
                  properties:
                    lastTransitionTime:
                      format: date-time
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                type: array
              observedGeneration:
                format: int64
                type: integer
              services:
                description: "Of a `TFRTenant`: where its standard services are expected."
                items:
                  properties:
                    host:
                      type: string
                    name:
                      type: string
                    port:
                      format: int32
                      minimum: 0
                      type: integer
                  required:
                  - name
                  - host
                  - port
                  type: object
                type: array
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
