# Starts Kubernetes on this machine alone, whose address is $HOST. Its programs are in /usr/local/bin.
mkdir -p /etc/kubernetes /etc/cni/net.d
cd /etc/kubernetes

# A part that starts before the API server may end, and is started again.
start() {
  systemd-run --quiet --unit "$1" --same-dir \
    --property Restart=on-failure --property RestartSec=1 --property StartLimitIntervalSec=0 "$@"
}

# One account serves the operator and all parts of Kubernetes.
echo 'secret,operator,operator,system:masters' >tokens.csv
kubectl config set-cluster test --server https://127.0.0.1:6443 --insecure-skip-tls-verify
kubectl config set-credentials operator --token secret
kubectl config set-context test --cluster test --user operator
kubectl config use-context test
cp ~/.kube/config kubeconfig

# The API server wants a key for service accounts, of which the pods use none.
openssl genrsa -out accounts.key 2048
start etcd --data-dir /var/lib/etcd
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates --advertise-address "$HOST" \
  --service-cluster-ip-range 10.90.0.0/24 --kubelet-preferred-address-types InternalIP --token-auth-file tokens.csv \
  --service-account-issuer test --service-account-key-file accounts.key --service-account-signing-key-file accounts.key
start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false
start kube-scheduler --kubeconfig kubeconfig --leader-elect=false

cat >Corefile <<END
cluster.local {
  bind $HOST
  kubernetes {
    kubeconfig kubeconfig test
  }
}
END
start coredns

cat >/etc/cni/net.d/pods.conf <<END
{"cniVersion": "1.0.0", "name": "pods", "type": "bridge", "isDefaultGateway": true,
 "ipam": {"type": "host-local", "subnet": "10.89.0.0/24"}}
END
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/library/pause:latest"
restrict_oom_score_adj = true
cni.bin_dir = "/usr/lib/cni"
END
systemctl restart containerd

# A kubelet insists on these settings of the kernel, which belong to the real machine. It is shown copies.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  copy=$(mktemp)
  echo "${setting#*=}" >"$copy"
  mount --bind "$copy" "/proc/sys/${setting%=*}"
done
ln -s /dev/null /dev/kmsg
mount --make-rshared /
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
clusterDNS: [$HOST]
clusterDomain: cluster.local
failSwapOn: false
# The real machine's disk may be nearly full.
evictionHard: {nodefs.available: 0%}
imageGCHighThresholdPercent: 100
END
start kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip "$HOST"
