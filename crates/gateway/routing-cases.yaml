# The routing decision, case by case. Every implementation of the gateway must pass this table.
#
# A group gives a TFRCluster's spec and its cases. A case gives a request (`target` is the path and
# query; `host` is gateway.test unless set) and either the `service` that it reaches, as NAME.TENANT,
# with the `robot` id that is passed on, or the `status`, `error` and `location` that answer it.
# Requests come in clear. Their cookies are passed on unless the case says `drops_cookies`.

# Each tenant's Services.
tenants:
  tenant-a: [tfrobot-http, tf-robot-robot-1, tf-robot-5f4b, redis, shop, cam-7-feed]
  tenant-b: [tfrobot-http, tf-robot-robot-2, shop]
  bare: []

groups:
  - name: paths
    cases:
      - {target: "/v1/login?namespace=tenant-a", service: tfrobot-http.tenant-a}
      - {target: "/v1/login?namespace=tenant-a&rid=robot-1", service: tfrobot-http.tenant-a, robot: robot-1}
      - {target: "/?namespace=tenant-b", service: tfrobot-http.tenant-b}
      - {target: "/any/thing?namespace=tenant-b&rid=ghost", service: tfrobot-http.tenant-b, robot: ghost}
      - {target: "/socket.io/?EIO=4&namespace=tenant-a&rid=robot-1", service: tf-robot-robot-1.tenant-a, robot: robot-1}
      - {target: "/socket.io?namespace=tenant-a&rid=5f4b", service: tf-robot-5f4b.tenant-a, robot: "5f4b"}
      - {target: "/socket.io/x/y?namespace=tenant-a&rid=5f4b", service: tf-robot-5f4b.tenant-a, robot: "5f4b"}
      - {target: "/socket.iox?namespace=tenant-a", service: tfrobot-http.tenant-a}
      - {target: "/x/socket.io/?namespace=tenant-a", service: tfrobot-http.tenant-a}
      - {target: "/", status: 401, error: missing_namespace}
      - {target: "/v1/login?rid=robot-1", status: 401, error: missing_namespace}
      - {target: "/socket.io/", status: 401, error: missing_namespace}
      - {target: "/socket.io/?namespace=tenant-a", status: 400, error: missing_robot_id}
      - {target: "/socket.io?namespace=tenant-a&rid=", status: 400, error: missing_robot_id}

  - name: only what is declared
    cases:
      - {target: "/?namespace=nobody", status: 404, error: unknown_tenant}
      - {target: "/?namespace=default", status: 404, error: unknown_tenant}
      - {target: "/socket.io/?namespace=nobody&rid=robot-1", status: 404, error: unknown_tenant}
      - {target: "/socket.io/?namespace=tenant-b&rid=robot-1", status: 404, error: unknown_robot}
      - {target: "/?namespace=bare", status: 503, error: backend_unavailable}

  - name: query, then cookie, then header
    cases:
      - {target: /, headers: ["X-TF-Namespace: tenant-a"], service: tfrobot-http.tenant-a}
      - {target: /, headers: ["Cookie: tfNamespace=tenant-b", "X-TF-Namespace: tenant-a"], service: tfrobot-http.tenant-b}
      - {target: "/?namespace=tenant-a", headers: ["Cookie: tfNamespace=tenant-b"], service: tfrobot-http.tenant-a, drops_cookies: true}
      - {target: "/?namespace=", headers: ["Cookie: tfNamespace=tenant-b"], service: tfrobot-http.tenant-b}
      - {target: "/?namespace", headers: ["Cookie: tfNamespace=", "X-TF-Namespace: tenant-a"], service: tfrobot-http.tenant-a}
      - {target: "/?namespace=tenant-a", headers: ["Cookie: tfNamespace=NOT.GOOD"], service: tfrobot-http.tenant-a, drops_cookies: true}
      - {target: "/?namespace=NOT.GOOD", headers: ["Cookie: tfNamespace=tenant-a"], status: 400, error: malformed_namespace}
      - {target: "/socket.io/?rid=robot-1", headers: ["Cookie: tfNamespace=tenant-a; tfRobotId=5f4b"], service: tf-robot-robot-1.tenant-a, robot: robot-1}
      - {target: /socket.io/, headers: ["Cookie: tfNamespace=tenant-b", "X-TF-RobotId: robot-2"], service: tf-robot-robot-2.tenant-b, robot: robot-2}
      - {target: /, headers: ["X_TF_Namespace: tenant-a"], status: 401, error: missing_namespace}
      - {target: "/?xnamespace=tenant-a&Namespace=tenant-a&a=namespace=tenant-a", status: 401, error: missing_namespace}

  - name: cookies
    cases:
      - {target: /, headers: ["Cookie: a=1; tfNamespace=tenant-a"], service: tfrobot-http.tenant-a}
      - {target: /, headers: ["Cookie: a=1;tfNamespace=tenant-a;;b"], service: tfrobot-http.tenant-a}
      - {target: /, headers: ["Cookie: xtfNamespace=tenant-b"], status: 401, error: missing_namespace}
      - {target: /, headers: ["Cookie: tfnamespace=tenant-b; tfNamespace2=tenant-b"], status: 401, error: missing_namespace}
      - {target: /, headers: ["Cookie: a=tfNamespace=tenant-b"], status: 401, error: missing_namespace}
      - {target: /, headers: ["Cookie: a=tfNamespace=tenant-b; tfNamespace=tenant-a"], service: tfrobot-http.tenant-a}
      - {target: /, headers: ['Cookie: tfNamespace="tenant-a"'], service: tfrobot-http.tenant-a}
      - {target: /, headers: ['Cookie: tfNamespace=""'], status: 401, error: missing_namespace}
      - {target: /, headers: ['Cookie: tfNamespace="tenant-a'], status: 400, error: malformed_namespace}
      - {target: /, headers: ['Cookie: 名字=机器人; j={"a":1, "b":"%"}; tfNamespace=tenant-a'], service: tfrobot-http.tenant-a}
      - {target: /, headers: ["Cookie: a=1", "Cookie: tfNamespace=tenant-b"], service: tfrobot-http.tenant-b}

  - name: repeats and encodings
    cases:
      - {target: "/?namespace=tenant-a&namespace=tenant-a&namespace=", service: tfrobot-http.tenant-a}
      - {target: "/?namespace=tenant-a&namespace=tenant-b", status: 400, error: malformed_namespace}
      - {target: /, headers: ["Cookie: tfNamespace=tenant-a; tfNamespace=tenant-a"], service: tfrobot-http.tenant-a}
      - {target: /, headers: ["Cookie: tfNamespace=tenant-a", "Cookie: tfNamespace=tenant-b"], status: 400, error: malformed_namespace}
      - {target: /, headers: ["X-TF-Namespace: tenant-a", "X-TF-Namespace: tenant-a"], service: tfrobot-http.tenant-a}
      - {target: /, headers: ["X-TF-Namespace: tenant-a", "X-TF-Namespace: tenant-b"], status: 400, error: malformed_namespace}
      - {target: /, headers: ["X-TF-Namespace: tenant-a,tenant-b"], status: 400, error: malformed_namespace}
      - {target: "/?name%73pace=tenant%2Da", service: tfrobot-http.tenant-a}
      - {target: /, headers: ["Cookie: tfNamespace=tenant%2da"], service: tfrobot-http.tenant-a}
      - {target: "/?namespace=tenant%252Da", status: 400, error: malformed_namespace}

  - name: malformed identifiers
    cases:
      - {target: "/?namespace=Tenant-A", status: 400, error: malformed_namespace}
      - {target: "/?namespace=tenant-a.evil", status: 400, error: malformed_namespace}
      - {target: "/?namespace=-tenant", status: 400, error: malformed_namespace}
      - {target: "/?namespace=tenant-a+", status: 400, error: malformed_namespace}
      - {target: "/?namespace=tenant-a%0D%0AX:%201", status: 400, error: malformed_namespace}
      - {target: "/?namespace=tenant-a%00", status: 400, error: malformed_namespace}
      - {target: "/?namespace=%FF%22%", status: 400, error: malformed_namespace}
      - {target: /, headers: ["X-TF-Namespace: 租户"], status: 400, error: malformed_namespace}
      # 63 characters make a label, and 64 do not.
      - {target: "/?namespace=a12345678901234567890123456789012345678901234567890123456789012", status: 404, error: unknown_tenant}
      - {target: "/?namespace=a123456789012345678901234567890123456789012345678901234567890123", status: 400, error: malformed_namespace}
      - {target: "/socket.io/?namespace=tenant-a&rid=robot-2.tenant-b", status: 400, error: malformed_robot_id}
      - {target: "/socket.io/?namespace=tenant-a&rid=robot-1&rid=5f4b", status: 400, error: malformed_robot_id}
      # 54 characters fit behind tf-robot-, and 55 do not.
      - {target: "/socket.io/?namespace=tenant-a&rid=a12345678901234567890123456789012345678901234567890123", status: 404, error: unknown_robot}
      - {target: "/socket.io/?namespace=tenant-a&rid=a123456789012345678901234567890123456789012345678901234", status: 400, error: malformed_robot_id}
      - {target: "/v1/login?namespace=tenant-a&rid=NOT.GOOD", headers: ["X-TF-RobotId: robot-1"], service: tfrobot-http.tenant-a}

  - name: host names
    spec:
      ingress:
        hosts: ["{tenant}.example.test", "api-{tenant}.example.test", www.example.test, "*.other.test"]
    cases:
      - {host: tenant-a.example.test, target: /, service: tfrobot-http.tenant-a}
      - {host: "Tenant-B.Example.Test.:8080", target: "/?namespace=tenant-a", service: tfrobot-http.tenant-b}
      - {host: api-tenant-b.example.test, target: /, service: tfrobot-http.tenant-b}
      - {host: tenant-a.example.test, target: "/socket.io/?rid=robot-1", service: tf-robot-robot-1.tenant-a, robot: robot-1}
      - {host: nobody.example.test, target: "/?namespace=tenant-a", status: 404, error: unknown_tenant}
      - {host: tenant_a.example.test, target: /, status: 400, error: malformed_namespace}
      - {host: www.example.test, target: "/?namespace=tenant-a", service: tfrobot-http.tenant-a}
      - {host: a.b.other.test, target: /, status: 401, error: missing_namespace}
      - {host: x.tenant-a.example.test, target: /, status: 404, error: unknown_host}
      - {host: example.test, target: "/?namespace=tenant-a", status: 404, error: unknown_host}
      - {host: another.test, target: "/?namespace=tenant-a", status: 404, error: unknown_host}

  - name: a tenant's host name beside the wildcard
    spec: {ingress: {hosts: ["*", "{tenant}.example.test"]}}
    cases:
      - {host: tenant-b.example.test, target: "/?namespace=tenant-a", service: tfrobot-http.tenant-b}
      - {host: "[::1]:8080", target: "/?namespace=tenant-a", service: tfrobot-http.tenant-a}

  - name: other names and rules
    spec:
      routing:
        cookieNames: {namespace: org}
        queryNames: {namespace: o, robotId: cam}
        headerNames: {namespace: X-Org}
        rules:
          - {pathPrefix: /shop, target: shop}
          - {pathPrefix: /shop/cameras/, target: "cam-{robotId}-feed"}
          - {pathPrefix: /audit, require: [namespace, robotId], target: shop}
    cases:
      - {target: /shop, headers: ["Cookie: org=tenant-b"], service: shop.tenant-b}
      - {target: /shop/cart, headers: ["X-Org: tenant-a"], service: shop.tenant-a}
      - {target: "/shop/cameras?o=tenant-a&cam=7", service: cam-7-feed.tenant-a, robot: "7"}
      - {target: "/shop/cameras/live?o=tenant-a", headers: ["Cookie: tfRobotId=8"], status: 404, error: unknown_robot}
      - {target: "/audit?o=tenant-a", status: 400, error: missing_robot_id}
      - {target: "/audit?o=tenant-a&cam=9", service: shop.tenant-a, robot: "9"}
      - {target: "/shopping?o=tenant-a", status: 404, error: no_route}
      - {target: "/shop?namespace=tenant-a", headers: ["Cookie: tfNamespace=tenant-a", "X-TF-Namespace: tenant-a"], status: 401, error: missing_namespace}

  - name: one tenant's cookies never reach another
    spec:
      ingress: {hosts: ["*", "{tenant}.example.test"]}
      routing: {cookieNames: {namespace: org}}
    cases:
      - {target: "/?namespace=tenant-b", headers: ["Cookie: org=tenant-a; login=1"], service: tfrobot-http.tenant-b, drops_cookies: true}
      - {target: "/?namespace=tenant-b", headers: ["Cookie: login=1", "Cookie: org=tenant-a"], service: tfrobot-http.tenant-b, drops_cookies: true}
      - {target: "/?namespace=tenant-b", headers: ["Cookie: org=tenant-b; org=tenant-a; login=1"], service: tfrobot-http.tenant-b, drops_cookies: true}
      - {host: tenant-b.example.test, target: /, headers: ["Cookie: org=tenant-a; login=1"], service: tfrobot-http.tenant-b, drops_cookies: true}
      - {host: tenant-b.example.test, target: "/?namespace=tenant-a", headers: ["Cookie: org=tenant-a"], service: tfrobot-http.tenant-b, drops_cookies: true}
      - {host: tenant-b.example.test, target: "/?namespace=tenant-a", headers: ["Cookie: org=tenant-b"], service: tfrobot-http.tenant-b}
      - {target: "/?namespace=tenant-b", headers: ['Cookie: org="tenant%2Db"; login=1'], service: tfrobot-http.tenant-b}
      - {target: "/?namespace=tenant-b", headers: ["Cookie: org=; login=1"], service: tfrobot-http.tenant-b}

  - name: dot segments
    spec:
      ingress: {hosts: ["{tenant}.test"]}
      routing: {rules: [{pathPrefix: /public/, target: shop}]}
    cases:
      - {host: tenant-a.test, target: '/public/../admin', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/./x', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/..', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/..?x', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/%2e%2E/admin', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/.%2e/admin', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/..%2Fadmin', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/x\..\..\admin', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/..%5cadmin', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/..;x=1/admin', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/..%00/admin', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/..%3f', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/.%09./admin', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/%252e%252e/admin', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/%25%32%65./admin', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/%25u002E./admin', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/%c0%ae%c0%ae/admin', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/..%c0%afadmin', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/%2525252541', status: 400, error: malformed_path}
      - {host: tenant-a.test, target: '/public/.well-known/a..b/c./...', service: shop.tenant-a}
      - {host: tenant-a.test, target: '/public/x?next=/../y', service: shop.tenant-a}
      - {host: tenant-a.test, target: '/public/a%2Fb/100%25', service: shop.tenant-a}
      - {host: tenant-a.test, target: '/public/%25252541', service: shop.tenant-a}

  - name: with TLS, nothing is served in clear
    spec: {ingress: {hosts: ["*.test"], tls: {secretName: front}}}
    cases:
      - {target: "/a%20b?namespace=tenant-a", status: 308, error: https_required, location: "https://gateway.test/a%20b?namespace=tenant-a"}
      - {host: "gateway.test:80", target: /, headers: ["X-Forwarded-Host: other.test"], status: 308, error: https_required, location: "https://gateway.test/"}
      - {host: elsewhere.example, target: /, status: 404, error: unknown_host}

  - name: a redirect to other ports
    spec: {ingress: {port: 8080, tls: {secretName: front, port: 8443}}}
    cases:
      - {host: "[::1]:8080", target: /x, status: 308, error: https_required, location: "https://[::1]:8443/x"}
      # The client dialled port 80, so something in front maps the ports.
      - {target: /x, status: 308, error: https_required, location: "https://gateway.test/x"}

  - name: plain HTTP beside TLS
    spec: {ingress: {tls: {secretName: front}, plainHttp: serve}}
    cases:
      - {target: "/?namespace=tenant-a", service: tfrobot-http.tenant-a}
