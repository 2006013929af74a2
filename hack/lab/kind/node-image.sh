#!/usr/bin/env bash
# Turns a Debian folder into a node image for kind, from the Kubernetes programs on PATH, and prints
# the image's settings. images.sh runs it.
#
#   node-image.sh FOLDER
#
# Unlike kind's own image, it has no storage and no DNS, and pods do not reach pods on other nodes.
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)
NODE=$1

# copy_libraries IMAGE PROGRAM...
copy_libraries() {
  local root=$1
  shift
  { ldd "$@" 2>/dev/null || true; } | { grep -oP '/\S+(?= \(0x)' || true; } | sort -u |
    xargs -r cp --dereference --parents -t "$root"
}

# start_image COMPONENT [PROGRAM]: sets IMAGE to a new file system with a shell and that program.
start_image() {
  IMAGE=$WORK/$1
  mkdir -p "$IMAGE"/{bin,tmp,usr/local/bin}
  cp "$NODE/bin/busybox" "$IMAGE/bin/"
  ln -s busybox "$IMAGE/bin/sh"
  [ $# = 2 ] || return 0
  cp --dereference "$(command -v "$1")" "$IMAGE/$2"
  # ldd calls some of these static, though they need the loader. Bash brings it.
  copy_libraries "$IMAGE" "$IMAGE/$2" "$BASH"
}

# script PATH: writes standard input there as a shell script.
script() {
  { echo '#!/bin/sh' && cat; } >"$IMAGE/$1"
  chmod 755 "$IMAGE/$1"
}

# finish_image ROLE [IMPORT_FLAG...]: saves IMAGE under the name that kubeadm expects.
finish_image() {
  local role=$1 component=${IMAGE##*/} name
  shift
  name=$(grep "/$component:" <<<"$IMAGES")
  tar -C "$IMAGE" -c . | podman import --quiet --change 'ENV PATH=/usr/local/bin:/bin' "$@" - "$name" >/dev/null
  podman save --quiet --output "$NODE/kind/images/$role/$component.tar" "$name"
  podman rmi "$name" >/dev/null
}

control_plane_images() {
  local component
  for component in kube-controller-manager kube-scheduler; do
    start_image "$component" "bin/$component"
    finish_image control-plane
  done

  start_image kube-apiserver bin/kube-apiserver
  script usr/local/bin/kube-apiserver <<'END'
# etcd 3.4 cannot serve streaming lists.
exec /bin/kube-apiserver "$@" --feature-gates=WatchList=false
END
  finish_image control-plane

  start_image etcd bin/etcd
  script usr/local/bin/etcd <<'END'
# kubeadm's flags and probes are for etcd 3.6. Drop the flags that 3.4 lacks, and answer the probes.
for flag; do
  shift
  case $flag in
    --feature-gates=* | --watch-progress-notify-interval=*) ;;
    --listen-metrics-urls=*) busybox touch /tmp/livez /tmp/readyz && busybox httpd -h /tmp -p "${flag#*//}" ;;
    *) set -- "$@" "$flag" ;;
  esac
done
exec /bin/etcd "$@"
END
  finish_image control-plane
}

common_images() {
  local name plugins
  start_image pause
  script pause <<<"trap exit TERM INT; busybox sleep 100000000 & wait"
  finish_image all --change 'ENTRYPOINT ["/pause"]'

  # It passes its probes and serves no DNS: an ordinary pod, which waits for an initialized node.
  start_image coredns
  touch "$IMAGE"/tmp/{health,ready}
  script coredns <<<"trap exit TERM; busybox httpd -h /tmp -p 8181; busybox httpd -f -h /tmp -p 8080 & wait"
  finish_image all --change 'ENTRYPOINT ["/coredns"]' --change 'USER 65532'

  start_image kube-proxy usr/local/bin/kube-proxy
  plugins=$(echo /usr/lib/*/xtables)
  cp --dereference --parents "$plugins"/*.so "$IMAGE"
  cp /usr/sbin/xtables-nft-multi "$IMAGE/bin/"
  copy_libraries "$IMAGE" /usr/sbin/xtables-nft-multi "$plugins"/*.so
  for name in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi "$IMAGE/bin/$name"; done
  finish_image all
}

install_node() {
  local program addon
  for program in kubeadm kubelet kubectl; do cp --dereference "$(command -v $program)" "$NODE/usr/local/bin/"; done
  install "$HERE"/node/*.sh "$NODE/usr/local/bin/"
  cp "$HERE"/node/*.service "$NODE/etc/systemd/system/"
  sed "s|@PAUSE@|$(grep /pause: <<<"$IMAGES")|" "$HERE/node/containerd.toml" >"$NODE/etc/containerd/config.toml"
  echo "$VERSION" >"$NODE/kind/version"
  # kind applies both files. The pod network is set up at boot instead.
  for addon in cni storage; do
    printf '%s\n' 'apiVersion: v1' 'kind: ConfigMap' "metadata: {name: no-$addon, namespace: kube-system}" \
      >"$NODE/kind/manifests/default-$addon.yaml"
  done
}

WORK=$(mktemp -d)
trap 'rm -rf "$WORK"' EXIT
VERSION=$(kubeadm version -o short)
IMAGES=$(kubeadm config images list --kubernetes-version "$VERSION" 2>/dev/null)
mkdir -p "$NODE"/kind/{images/{all,control-plane},manifests}
control_plane_images
common_images
install_node
# Signal 37 tells systemd to halt.
printf '%s\n' 'ENTRYPOINT ["/usr/local/bin/boot.sh"]' 'STOPSIGNAL 37' 'ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin'
