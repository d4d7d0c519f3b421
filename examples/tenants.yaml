# Two tenants behind one front door. Each has an API and a robot at a site of its own.
#
#   selvedge up -f examples/tenants.yaml
#   curl -b tfNamespace=tenant-a http://127.0.0.1:8080/v1/login
#   curl -b 'tfNamespace=tenant-b; tfRobotId=robot-1' http://127.0.0.1:8080/socket.io/

apiVersion: iofog.org/v3
kind: Agent
metadata:
  name: hub
spec:
  host: 127.0.0.1
---
# Starts the gateway on the hub.
apiVersion: selvedge.dev/v1
kind: TFRCluster
metadata:
  name: main
spec:
  ingress:
    hosts: ["*"]
    port: 8080
---
apiVersion: selvedge.dev/v1
kind: TFRTenant
metadata:
  name: tenant-a
spec: {}
---
apiVersion: iofog.org/v3
kind: Agent
metadata:
  name: site-a
spec:
  host: 127.0.0.11
  tenant: tenant-a
---
# The gateway sends every path but /socket.io/ to the Service of this name.
apiVersion: iofog.org/v3
kind: Service
metadata:
  name: tfrobot-http
  tags: ["selvedge.dev/demo: http"]
spec:
  tenant: tenant-a
  type: agent
  resource: site-a
  targetHost: 127.0.0.11
  targetPort: 8081
---
# It sends /socket.io/ with the robot id `robot-1` to this one.
apiVersion: iofog.org/v3
kind: Service
metadata:
  name: tf-robot-robot-1
  tags: ["selvedge.dev/demo: http"]
spec:
  tenant: tenant-a
  type: agent
  resource: site-a
  targetHost: 127.0.0.11
  targetPort: 8082
---
apiVersion: selvedge.dev/v1
kind: TFRTenant
metadata:
  name: tenant-b
spec: {}
---
apiVersion: iofog.org/v3
kind: Agent
metadata:
  name: site-b
spec:
  host: 127.0.0.12
  tenant: tenant-b
---
apiVersion: iofog.org/v3
kind: Service
metadata:
  name: tfrobot-http
  tags: ["selvedge.dev/demo: http"]
spec:
  tenant: tenant-b
  type: agent
  resource: site-b
  targetHost: 127.0.0.12
  targetPort: 8081
---
apiVersion: iofog.org/v3
kind: Service
metadata:
  name: tf-robot-robot-1
  tags: ["selvedge.dev/demo: http"]
spec:
  tenant: tenant-b
  type: agent
  resource: site-b
  targetHost: 127.0.0.12
  targetPort: 8082
