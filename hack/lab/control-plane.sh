#!/usr/bin/env bash
# A real etcd and kube-apiserver, with RBAC, in a folder. Needs no root.
#
#   control-plane.sh FOLDER up [PORT]   takes PORT and the two after it
#   control-plane.sh FOLDER stop-apiserver | start-apiserver | down
#   control-plane.sh FOLDER back-up | restore   of etcd, with a restart of both
#
# FOLDER gets a USER.kubeconfig for admin, who may do anything, and for controller and visitor,
# who may do nothing yet. ADDRESS sets where the API server listens (127.0.0.1).
set -euo pipefail
# shellcheck source=hack/lib/processes.sh
. "$(dirname "$0")/../lib/processes.sh"

mkdir -p "$1"
LAB=$(cd "$1" && pwd)
ADDRESS=${ADDRESS:-127.0.0.1}
cd "$LAB"

make_certificates() {
  local key
  for key in ca apiserver accounts; do
    openssl ecparam -name prime256v1 -genkey -noout -out "$key.key"
  done
  openssl req -x509 -new -key ca.key -subj /CN=lab-ca -days 30 -out ca.crt
  # Like kubeadm's, this certificate names no address but the advertised one and the Service's.
  printf '%s\n' "subjectAltName=IP:$ADDRESS,IP:10.96.0.1,DNS:kubernetes.default.svc" \
    extendedKeyUsage=serverAuth,clientAuth >apiserver.ext
  openssl req -new -key apiserver.key -subj /CN=kube-apiserver |
    openssl x509 -req -CA ca.crt -CAkey ca.key -set_serial 1 -days 30 -extfile apiserver.ext -out apiserver.crt
}

# add_user FILE USER [GROUP]
add_user() {
  local token
  token=$(openssl rand -hex 16)
  echo "$token,$2,$2${3:+,$3}" >>tokens.csv
  echo "$token" >"$1.token"
  cat >"$1.kubeconfig" <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: $1}}]
clusters: [{name: lab, cluster: {server: "https://$ADDRESS:$PORT", certificate-authority: "$LAB/ca.crt"}}]
users: [{name: $1, user: {token: "$token"}}]
END
}

start_etcd() {
  local clients=http://127.0.0.1:$((PORT + 1)) peers=http://127.0.0.1:$((PORT + 2))
  launch etcd etcd --data-dir="$LAB/etcd" --listen-client-urls="$clients" --advertise-client-urls="$clients" \
    --listen-peer-urls="$peers" --initial-advertise-peer-urls="$peers" --initial-cluster="default=$peers"
  await_url etcd 60 "$clients/health"
}

start_apiserver() {
  local extra=(--enable-admission-plugins=NodeRestriction)
  # Streaming lists fail on etcd 3.4, and Endpoints may not hold a loopback address.
  case $(etcd --version) in *"Version: 3.4."*) extra+=(--feature-gates=WatchList=false) ;; esac
  [ "$ADDRESS" != 127.0.0.1 ] || extra+=(--endpoint-reconciler-type=none)
  launch apiserver kube-apiserver "${extra[@]}" --etcd-servers="http://127.0.0.1:$((PORT + 1))" \
    --bind-address="$ADDRESS" --advertise-address="$ADDRESS" --secure-port="$PORT" \
    --tls-cert-file="$LAB/apiserver.crt" --tls-private-key-file="$LAB/apiserver.key" \
    --client-ca-file="$LAB/ca.crt" \
    --kubelet-client-certificate="$LAB/apiserver.crt" --kubelet-client-key="$LAB/apiserver.key" \
    --kubelet-preferred-address-types=InternalIP --token-auth-file="$LAB/tokens.csv" --authorization-mode=Node,RBAC \
    --service-cluster-ip-range=10.96.0.0/24 --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file="$LAB/accounts.key" --service-account-signing-key-file="$LAB/accounts.key"
  local path
  for path in readyz api/v1/namespaces/default api/v1/namespaces/kube-node-lease; do
    await_url apiserver 180 --cacert ca.crt --oauth2-bearer "$(cat admin.token)" "https://$ADDRESS:$PORT/$path"
  done
}

case ${2:-} in
  up)
    PORT=${3:-$(free_ports 3)}
    echo "$PORT" >port
    umask 077
    make_certificates 2>openssl.log || { cat openssl.log >&2 && exit 1; }
    add_user admin admin system:masters
    add_user controller controller
    add_user visitor visitor
    for node in n1 n2 n3 n4 n5; do add_user "$node" "system:node:$node" system:nodes; done
    start_etcd
    start_apiserver
    ;;
  start-apiserver)
    PORT=$(cat port)
    start_apiserver
    ;;
  back-up | restore)
    PORT=$(cat port)
    finish apiserver etcd
    if [ "$2" = back-up ]; then cp -a etcd etcd.backup; else rm -r etcd && mv etcd.backup etcd; fi
    start_etcd
    start_apiserver
    ;;
  stop-apiserver) finish apiserver ;;
  down) finish controller scheduler controller-manager apiserver etcd ;;
  *) echo "usage: $0 FOLDER up [PORT] | stop-apiserver | start-apiserver | back-up | restore | down" >&2 && exit 2 ;;
esac
