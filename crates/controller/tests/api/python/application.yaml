apiVersion: iofog.org/v3
kind: Application
metadata: {name: flour}
spec:
  microservices:
    - name: sieve
      agent: {name: mill}
      images: {x86: "example/sieve:1", arm: "example/sieve-arm:1"}
      container:
        rootHostAccess: false
        commands: [--fine]
        env: [{key: MESH, value: 200}]
        ports: [{internal: 80, external: 5000, public: 5001}]
        volumes: [{hostDestination: /srv/grain, containerDestination: /grain, accessMode: rw}]
      config: {speed: 3}
  routes: []
