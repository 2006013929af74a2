#!/usr/bin/env bash
# Real Keystone, Nova, Neutron, Octavia, Glance and Placement on loopback. Nova and Octavia run on MariaDB, since
# Nova's name filter depends on the database. Needs Python 3.11 or later and 2 GiB of memory.
#
#   lab.sh FOLDER up [PORT]          takes PORT and the six after it
#   lab.sh FOLDER add-project NAME   writes FOLDER/NAME.json, with the URLs and the IDs that booting a server takes.
#                                    Its IPv4 subnet is 10.0.0.0/24, unless a prefix such as 10.0.1 follows the name
#   lab.sh FOLDER run COMMAND...     with packets, runs a command such as ovn-nbctl beside the services
#   lab.sh FOLDER openstack WORD...  runs the openstack client, with the OS_ variables that are set
#   lab.sh FOLDER down
#
# A project has a network, a router, and a user of its name whose password is "secret". The projects admin and other
# are there from the start, with no router. FOLDER/access.log gets every request.
#
# In the region RegionOne, Octavia has no amphorae, so it is quick. A number in FOLDER/octavia-seconds makes each change
# take so much longer. While FOLDER/octavia-down-for-NAME exists, Octavia is down for the user agent NAME.
#
# With PACKETS=1, which needs root, Neutron runs on OVN, and there is a second region, Packets. It has the same servers
# and networks, and an Octavia with the providers ovn and amphora. Each server is a network namespace: enter it with
# nsenter --net=FOLDER/hosts/ID. Clients are in FOLDER/hosts/outside, with the addresses that seed.py lists. Creating
# the file FOLDER/fail-next-push-ID makes the next change of that load balancer fail to reach its amphora.
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=hack/lib/tools.sh
. "$HERE/../../lib/tools.sh"
# shellcheck source=hack/lib/processes.sh
. "$ROOT/hack/lib/processes.sh"
# shellcheck source=hack/lab/openstack/ovn.sh
. "$HERE/ovn.sh"

mkdir -p "$1"
LAB=$(cd "$1" && pwd)
VENV=$CACHE/python/openstack
PATH=$OVN/launchers:$PATH
# Python compiles the services' code at their first start, and keeps that in the cache.
export LAB PYTHONPYCACHEPREFIX=$CACHE/python/compiled NO_PROXY=127.0.0.1

# manage PROGRAM SERVICE ARGUMENT...
manage() {
  local program=$1 service=$2
  shift 2
  "$VENV/bin/$program-manage" --config-file "$LAB/etc/$service.conf" "$@"
}

# It has no accounts, so it listens only on a socket in a private folder.
start_mariadb() {
  local socket=$LAB/mariadb/socket
  [ ${#socket} -le 107 ] || die "the path $socket is too long for a socket; choose a shorter FOLDER"
  install --directory --mode=700 "$LAB/mariadb"
  printf 'CREATE DATABASE IF NOT EXISTS %s CHARACTER SET utf8;\n' nova_api nova_cell0 nova neutron octavia packets \
    >"$LAB/etc/databases.sql"
  launch mariadb mariadbd --no-defaults --user="$(id -un)" --datadir="$LAB/mariadb" --socket="$socket" \
    --skip-networking --skip-grant-tables --init-file="$LAB/etc/databases.sql" --debug-no-sync --max-connections=500 \
    --innodb-log-file-size=16M --innodb-stats-persistent=0 --innodb-flush-log-at-trx-commit=0
  await 60 grep -q 'ready for connections' "$LAB/mariadb.log" || die "MariaDB did not start: $(tail -n 20 "$LAB/mariadb.log")"
}

migrate_databases() {
  manage keystone keystone db_sync
  manage placement placement db sync
  manage glance glance db sync
  manage octavia-db octavia upgrade head
  [ -z "${PACKETS:-}" ] || manage octavia-db packets upgrade head
}

migrate_compute_databases() {
  # Nova fills in these URLs from its configuration, so they hold in any folder.
  local server='{scheme}://{username}@{hostname}'
  manage nova nova api_db sync
  manage nova nova cell_v2 map_cell0 --database_connection "$server/nova_cell0?{query}"
  manage nova nova cell_v2 create_cell --name cell1 --transport-url fake:/ --database_connection "$server/nova?{query}"
  manage nova nova db sync
  [ -z "${PACKETS:-}" ] || manage neutron-db neutron upgrade heads
}

# The migrations take a minute, so their result is kept in the cache.
create_databases() {
  local archive first staged
  archive=$CACHE/openstack-$({ mariadbd --version && cat "$HERE"/{lab.sh,requirements.txt}; } | cksum | cut -d' ' -f1)${PACKETS:+-packets}.tar
  if [ -e "$archive" ]; then
    tar --extract --file "$archive" --directory "$LAB"
    return
  fi
  start_mariadb
  migrate_databases >>"$LAB/databases.log" 2>&1 &
  first=$!
  migrate_compute_databases >>"$LAB/databases.log" 2>&1 &
  { wait $! && wait "$first"; } || die "cannot create the databases: $(tail -n 20 "$LAB/databases.log")"
  kill "$(cat "$LAB/mariadb.pid")"
  await 60 grep -q 'Shutdown complete' "$LAB/mariadb.log"
  rm "$LAB/mariadb.log"
  tar --create --file "$LAB/databases.tar" --directory "$LAB" data mariadb
  # In two steps, since the cache may be on another disk, and another lab may be reading it.
  staged=$(mktemp "$archive.XXXXXX")
  mv "$LAB/databases.tar" "$staged"
  mv "$staged" "$archive"
}

# serve SERVICE PORT_OFFSET
serve() {
  launch "$1" "$VENV/bin/python" "$HERE/serve.py" "$1" $((PORT + $2)) "$LAB"
}

# await_service SERVICE PORT_OFFSET
await_service() {
  await_url "$1" 300 "http://127.0.0.1:$((PORT + $2))/"
}

start_services() {
  mkdir -p "$LAB"/{etc,data}
  "$VENV/bin/python" "$HERE/configure.py" "$LAB" "$PORT"
  echo 0 >"$LAB/octavia-seconds"
  export PYTHONPATH=$HERE:$LAB/etc TMPDIR=$LAB/data
  export OS_{KEYSTONE,PLACEMENT,GLANCE,NOVA,NEUTRON}_CONFIG_DIR="$LAB/etc" OS_NEUTRON_CONFIG_FILES=neutron.conf
  # Neutron handles no event from OVN unless it can tell how many workers it has.
  export OS_NOVA_DISABLE_EVENTLET_PATCHING=true ASGI_WORKERS=1

  create_databases
  start_mariadb
  serve neutron 2
  serve glance 3
  serve placement 4
  {
    openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -keyout "$LAB/data/ca.key" -out "$LAB/data/ca.pem"
    manage keystone keystone fernet_setup --keystone-user "$(id -u)" --keystone-group "$(id -g)"
    manage keystone keystone bootstrap --bootstrap-password secret --bootstrap-region-id RegionOne \
      --bootstrap-public-url "http://127.0.0.1:$PORT/v3"
  } >>"$LAB/keys.log" 2>&1 || die "cannot set up Keystone: $(tail -n 20 "$LAB/keys.log")"
  serve keystone 0
  await_service keystone 0
  "$VENV/bin/python" "$HERE/seed.py" "$LAB" accounts
  # Nova registers its hypervisor with Placement as it starts.
  await_service placement 4
  serve nova 1
  serve octavia 5
  if [ -n "${PACKETS:-}" ]; then
    launch driver-agent "$VENV/bin/python" "$HERE/driver_agent.py" --config-file "$LAB/etc/packets.conf"
    await 300 test -S /run/octavia/get.sock
    serve packets 6
    await_service packets 6
  fi
  await_service neutron 2
  await_service glance 3
  await_service nova 1
  await_service octavia 5
  "$VENV/bin/python" "$HERE/seed.py" "$LAB" resources
}

# The first process of the lab's mount and process namespaces. The OVN provider finds Octavia's sockets only in /run.
boot() {
  [ $$ = 1 ] || die "boot is for this script's own use"
  mount -t tmpfs lab /run
  mkdir /run/octavia
  start_ovn
  start_services
  touch "$LAB/ready"
  # Waiting also reaps the orphans.
  while :; do
    sleep 3600 &
    wait
  done
}

first_process() {
  is_running namespaces || die "no lab with packets runs in $LAB"
  pgrep --parent "$(cat "$LAB/namespaces.pid")"
}

is_ready_or_died() {
  [ -e "$LAB/ready" ] || ! kill -0 "$(cat "$LAB/namespaces.pid")"
}

up() {
  require mariadbd openssl
  provide_python openstack "$HERE/requirements.txt" >/dev/null
  if [ -z "${PACKETS:-}" ]; then
    start_services
    return
  fi
  [ "$(id -u)" = 0 ] || die "PACKETS needs root"
  require haproxy ip
  provide_ovn || die "OVN could not be unpacked. It takes apt, and Debian's sources or DEBIAN_MIRROR."
  launch namespaces unshare --mount-proc --pid --fork --kill-child "$HERE/lab.sh" "$LAB" boot "$PORT"
  await 900 is_ready_or_died
  [ -e "$LAB/ready" ] || die "the lab did not start: $(tail -n 20 "$LAB/namespaces.log")"
  ln -s "/proc/$(first_process)/root/run/netns" "$LAB/hosts"
}

run() {
  if [ -e "$LAB/namespaces.pid" ]; then
    nsenter --target "$(first_process)" --mount --pid --wd="$PWD" "$@"
  else
    "$@"
  fi
}

down() {
  if [ -e "$LAB/namespaces.pid" ]; then
    # The first process dies with its parent, and takes every other with it.
    finish namespaces
    rm -f "$LAB"/*.pid "$LAB/hosts"
  else
    finish octavia nova neutron glance placement keystone mariadb
  fi
}

case ${2:-} in
  up | boot)
    PORT=${3:-$(free_ports 7)}
    "$2"
    ;;
  add-project) run "$VENV/bin/python" "$HERE/seed.py" "$LAB" project "${@:3}" ;;
  run) run "${@:3}" ;;
  openstack) "$VENV/bin/openstack" "${@:3}" ;;
  down) down ;;
  *) die "usage: $0 FOLDER up [PORT] | add-project NAME [PREFIX] | run COMMAND... | openstack WORD... | down" ;;
esac
