# shellcheck shell=bash
# OVN and Open vSwitch, on one chassis that is also the gateway. Source this file after hack/lib/tools.sh.
#
#   outside --- br-ex --- a project's router --- br-int --- its servers
#
# Each of these hosts is a network namespace, and so is the switch between them. None has a way out.

OVN=$CACHE/ovn-trixie

# Unpacks Debian 13's packages with their own C library and loader, since Neutron needs a recent OVN.
provide_ovn() {
  [ ! -e "$OVN/complete" ] || return 0
  has apt-get || return 1
  echo "Unpacking OVN into $OVN" >&2
  rm -rf "$OVN"
  mkdir -p "$OVN"/{apt/partial,launchers}
  local mirror needed archive program libraries
  # shellcheck disable=SC2016
  mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" >"$OVN/sources.list"
  local apt=(apt-get -qq -o "Dir::State::Lists=$OVN/apt" -o "Dir::Cache=$OVN/apt" -o Dir::State::status=/dev/null
    -o "Dir::Etc::SourceList=$OVN/sources.list" -o Dir::Etc::SourceParts=/dev/null -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update >&2 || return 1
  mapfile -t needed < <("${apt[@]}" install --simulate --no-install-recommends \
    libbpf1 libcap-ng0 libmnl0 libnuma1 libssl3t64 libudev1 libunbound8 libxdp1 | awk '$1 == "Inst" {print $2}')
  needed+=(ovn-{central,host,common} openvswitch-{switch,common} ethtool)
  (cd "$OVN/apt" && "${apt[@]}" download "${needed[@]}" >&2) || return 1
  for archive in "$OVN"/apt/*.deb; do
    dpkg-deb --extract "$archive" "$OVN" || return 1
  done
  rm -r "$OVN/apt"
  libraries=$OVN/usr/lib/$(uname -m)-linux-gnu
  for program in "$OVN"/usr/{bin/ov[ns]*,sbin/{ovsdb-server,ethtool},lib/openvswitch-switch/ovs-vswitchd}; do
    printf '#!/bin/sh\nexec "%s" --library-path "%s" "%s" "$@"\n' "$libraries"/ld-linux*.so.? "$libraries" "$program" \
      >"$OVN/launchers/${program##*/}"
  done
  chmod +x "$OVN"/launchers/*
  touch "$OVN/complete"
}

# start_ovsdb NAME SCHEMA SOCKET
start_ovsdb() {
  ovsdb-tool create "/run/$1.db" "$OVN/usr/share/$2.ovsschema"
  launch "$1" ovsdb-server "/run/$1.db" --remote="punix:$3"
  await 30 test -S "$3"
}

# The datapath is in user space, so no kernel module is needed. /run must be the lab's own.
start_ovn() {
  mkdir /run/{openvswitch,ovn}
  start_ovsdb ovn-nb ovn/ovn-nb /run/ovn/ovnnb_db.sock
  start_ovsdb ovn-sb ovn/ovn-sb /run/ovn/ovnsb_db.sock
  start_ovsdb ovs openvswitch/vswitch /run/openvswitch/db.sock
  ovn-nbctl init
  # Neutron's maintenance worker, which is not run here, would set this. Without it, no neighbour reaches a VIP.
  ovn-nbctl set NB_Global . options:ignore_lsp_down=false
  ovn-sbctl init
  ovs-vsctl --no-wait init -- set Open_vSwitch . external_ids:{system-id=lab,hostname=lab} \
    external_ids:{ovn-remote=unix:/run/ovn/ovnsb_db.sock,ovn-encap-type=geneve,ovn-encap-ip=127.0.0.1} \
    external_ids:{ovn-bridge-datapath-type=netdev,ovn-bridge-mappings=public:br-ex} \
    external_ids:ovn-cms-options=enable-chassis-as-gw
  ip netns add switch
  launch ovs-vswitchd nsenter --net=/run/netns/switch ovs-vswitchd --pidfile
  ovs-vsctl --timeout=60 add-br br-ex -- set Bridge br-ex datapath_type=netdev
  launch ovn-northd ovn-northd
  launch ovn-controller nsenter --net=/run/netns/switch ovn-controller
}
