# A hub and two sites on one machine. The office reaches a web server at the plant through the hub.
#
#   selvedge up -f examples/hello.yaml
#
# On real machines, only each `host` changes, and `targetHost` and the demo tag go.

# The first agent becomes the hub: the one machine that the others must be able to reach.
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
  name: plant
spec:
  host: 127.0.0.2
---
apiVersion: iofog.org/v3
kind: Agent
metadata:
  name: office
  # This node gets a listener for every Service that is tagged `dashboards`.
  tags: ["service.iofog.org/tag: dashboards"]
spec:
  host: 127.0.0.3
---
apiVersion: iofog.org/v3
kind: Service
metadata:
  name: dashboard
  # The second tag asks `selvedge up` to stand in for the backend with a small web server.
  tags: [dashboards, "selvedge.dev/demo: http"]
spec:
  type: agent
  resource: plant
  targetHost: 127.0.0.2
  targetPort: 8081
