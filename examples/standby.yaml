# Two hubs. Either can be lost without cutting a connection between the sites.
#
#   selvedge up -f examples/standby.yaml
#
# `up` prints each node's process id. Kill the hub's with `kill -9`, and repeat the request.

apiVersion: iofog.org/v3
kind: Agent
metadata:
  name: hub
spec:
  host: 127.0.0.1
---
apiVersion: iofog.org/v3
kind: Agent
metadata:
  name: spare-hub
spec:
  host: 127.0.0.4
  # Every edge links to this node too, and it opens the same ports as the hub.
  standby: true
  config:
    routerConfig: {routerMode: interior, edgeRouterPort: 45671, interRouterPort: 55671}
---
apiVersion: iofog.org/v3
kind: Agent
metadata:
  name: plant
spec:
  host: 127.0.0.2
---
apiVersion: iofog.org/v3
kind: Agent
metadata:
  name: office
  tags: ["service.iofog.org/tag: dashboards"]
spec:
  host: 127.0.0.3
---
apiVersion: iofog.org/v3
kind: Service
metadata:
  name: dashboard
  tags: [dashboards, "selvedge.dev/demo: http"]
spec:
  type: agent
  resource: plant
  targetHost: 127.0.0.2
  targetPort: 8081
