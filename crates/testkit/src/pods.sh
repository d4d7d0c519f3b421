#!/bin/bash
# A real one-node Kubernetes in the current directory, which runs until its input ends.
#   pods.sh run NAMESPACE    NAMESPACE is the network namespace that is outside the cluster
#
# An unconfined kubelet changes the whole machine. This one has namespaces and a cgroup subtree of
# its own, private copies of the machine-wide settings that it writes, and no route out.
set -eu
D=$PWD NODE=192.168.77.1

run() {
  local name=selvedge-pods-$$ controllers path group file
  groups=()
  trap down EXIT
  trap exit TERM INT HUP
  # In every hierarchy, a child of the cgroup that we are in becomes the cluster's root.
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    group=/sys/fs/cgroup/${controllers:-unified}${path%/}/$name
    [ -e "${group%/*}/cgroup.procs" ] ||
      { echo "the tests in pods need cgroup v1" >&2; exit 1; }
    mkdir "$group"
    groups+=("$group")
    [ "$controllers" != cpuset ] ||
      for file in cpus mems; do cat "$group/../cpuset.$file" > "$group/cpuset.$file"; done
  done < /proc/self/cgroup
  (
    for group in "${groups[@]}"; do echo $BASHPID > "$group/cgroup.procs"; done
    exec env -i PATH="$PATH" HOME="$D" KUBECONFIG="$D/admin.config" setpriv --pdeathsig KILL \
      unshare --net --mount --cgroup --uts --ipc --pid --fork --kill-child --mount-proc \
      bash "$0" init "$1"
  ) < /dev/null &
  cluster=$!
  while kill -0 $cluster; do read -r -t 1 || [ $? -gt 128 ] || break; done
}

# The namespace's first process takes every pod with it.
down() {
  set +e
  [ -z "${cluster-}" ] || kill -KILL "$cluster"
  for group in "${groups[@]}"; do
    for _ in $(seq 100); do
      find "$group" -depth -type d -exec rmdir {} + 2> /dev/null && break
      sleep 0.2
    done
  done
}

confine() {
  local directory controller setting file
  # Only as the first process of the namespaces that `run` has made.
  [ $$ = 1 ]
  hostname node
  ip link set lo up
  ip link add up0 type veth peer eth0 netns "$1"
  ip address add $NODE/24 dev up0
  ip link set up0 up
  ip route add 10.96.0.0/24 dev up0
  ip route add 192.168.78.0/24 dev up0
  # Hide the machine's sockets and state, and give the kubelet's fixed paths somewhere private.
  for directory in /run /var/lib /var/log /opt; do mount -t tmpfs tmpfs $directory; done
  mkdir etc.upper etc.work
  mount -t overlay overlay -o lowerdir=/etc,upperdir=etc.upper,workdir=etc.work /etc
  rm -f /etc/resolv.conf
  echo "nameserver $NODE" > /etc/resolv.conf
  mount -t sysfs sysfs /sys
  mount -o remount,bind,ro /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for controller in cpu cpuacct cpuset memory devices freezer blkio pids; do
    mkdir /sys/fs/cgroup/$controller
    mount -t cgroup -o $controller cgroup /sys/fs/cgroup/$controller
  done
  mkdir /sys/fs/cgroup/systemd
  mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd
  # The kubelet would write these three for the whole machine. The rest is read-only.
  for directory in vm kernel fs; do mount --bind -o ro /proc/sys/$directory /proc/sys/$directory; done
  for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
    file=/run/sysctl.${setting//[\/=]/.}
    echo "${setting#*=}" > "$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared /
  sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
}

configure() {
  cat > kubeadm.yaml << E
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $NODE}
nodeRegistration: {name: node, criSocket: "unix://$D/containerd.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.0
certificatesDir: $D/pki
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: 10.96.0.0/24}
E
  kubeadm init phase certs all --config kubeadm.yaml > /dev/null
  kubeadm init phase kubeconfig super-admin --config kubeadm.yaml --kubeconfig-dir "$D"
  mv super-admin.conf admin.config
  mkdir cni
  cat > cni/10.conflist << E
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{
  "type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
  "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}]}
E
  cat > containerd.toml << E
version = 2
root = "$D/containerd"
state = "/run/containerd"
grpc.address = "$D/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "$D/cni"}
E
  cat > kubelet.yaml << E
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix://$D/containerd.sock
cgroupDriver: cgroupfs
protectKernelDefaults: true
oomScoreAdj: 0
failSwapOn: false
volumePluginDir: /run/volume-plugins
clusterDNS: [$NODE]
clusterDomain: cluster.local
authentication: {x509: {clientCAFile: $D/pki/ca.crt}}
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
E
  cat > Corefile << E
.:53 {
  bind $NODE
  kubernetes cluster.local {
    kubeconfig $D/admin.config kubernetes-super-admin@kubernetes
  }
}
E
}

start() { "$@" > "log/$1" 2>&1 & }

init() {
  local admin=--kubeconfig=admin.config
  confine "$1"
  configure
  mkdir log
  start containerd --config containerd.toml
  start etcd --data-dir etcd --unsafe-no-fsync
  start kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=$NODE \
    --service-cluster-ip-range=10.96.0.0/24 --authorization-mode=RBAC --client-ca-file=pki/ca.crt \
    --tls-cert-file=pki/apiserver.crt --tls-private-key-file=pki/apiserver.key \
    --kubelet-client-certificate=pki/apiserver-kubelet-client.crt \
    --kubelet-client-key=pki/apiserver-kubelet-client.key \
    --kubelet-preferred-address-types=InternalIP \
    --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file=pki/sa.pub --service-account-signing-key-file=pki/sa.key
  until kubectl get --raw /readyz > /dev/null 2>&1; do sleep 0.5; done
  kubectl create clusterrolebinding kubelet-api --clusterrole=system:kubelet-api-admin \
    --user=kube-apiserver-kubelet-client
  start kube-controller-manager $admin --leader-elect=false --secure-port=0 --root-ca-file=pki/ca.crt \
    --service-account-private-key-file=pki/sa.key --flex-volume-plugin-dir=/run/volume-plugins
  start kube-scheduler $admin --leader-elect=false --secure-port=0
  start kubelet $admin --config=kubelet.yaml --node-ip=$NODE --root-dir="$D/kubelet"
  # Without the three for conntrack, it would write the machine's.
  start kube-proxy $admin --proxy-mode=iptables --cluster-cidr=10.244.0.0/24 --oom-score-adj=0 \
    --conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 \
    --conntrack-tcp-timeout-close-wait=0
  start coredns -conf Corefile
  echo started
  wait
}

case $1 in
  run) run "$2" ;;
  init) init "$2" ;;
esac
