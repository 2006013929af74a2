#!/usr/bin/env bash
# Real Keystone, Nova, Neutron, Glance and Placement on loopback, with Nova's fake hypervisor. Nova
# runs on MariaDB, since its name filter depends on the database, and the others on SQLite. Needs
# Python 3.11 or later and 1.5 GiB of memory, but no root.
#
#   lab.sh FOLDER up [PORT]   takes PORT and the five after it
#   lab.sh FOLDER down
#
# With OCTAVIA_SECONDS set, Octavia runs too, with no amphorae, and each change takes so much longer.
# That number can be changed later, in FOLDER/octavia-seconds. FOLDER/access.log gets every request.
#
# There are two projects, k8s and other. Each has a user of its name, whose password is "secret".
# FOLDER/lab.json gets the URLs, and the IDs that booting a server takes.
set -euo pipefail
HERE=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=hack/lib/tools.sh
. "$HERE/../../lib/tools.sh"
# shellcheck source=hack/lib/processes.sh
. "$ROOT/hack/lib/processes.sh"

mkdir -p "$1"
LAB=$(cd "$1" && pwd)

# manage SERVICE ARGUMENT...
manage() {
  local service=$1
  shift
  "$VENV/bin/$service-manage" --config-file "$LAB/etc/${service%-db}.conf" "$@"
}

create_databases() {
  manage keystone db_sync
  manage keystone fernet_setup --keystone-user "$(id -u)" --keystone-group "$(id -g)"
  manage keystone bootstrap --bootstrap-password secret --bootstrap-region-id RegionOne \
    --bootstrap-public-url "http://127.0.0.1:$PORT/v3"
  manage placement db sync
  manage glance db sync
  [ -z "${OCTAVIA_SECONDS:-}" ] || prepare_octavia
}

# It has no accounts, so it listens only on a socket in a private folder.
start_mariadb() {
  local socket=$LAB/mariadb/socket
  [ ${#socket} -le 107 ] || die "the path $socket is too long for a socket; choose a shorter FOLDER"
  install --directory --mode=700 "$LAB/mariadb"
  printf 'CREATE DATABASE IF NOT EXISTS %s CHARACTER SET utf8;\n' nova_api nova_cell0 nova octavia >"$LAB/etc/databases.sql"
  launch mariadb mariadbd --no-defaults --user="$(id -un)" --datadir="$LAB/mariadb" --socket="$socket" \
    --skip-networking --skip-grant-tables --init-file="$LAB/etc/databases.sql" --debug-no-sync \
    --innodb-log-file-size=16M --innodb-stats-persistent=0 --innodb-flush-log-at-trx-commit=0
  await 60 grep -q 'ready for connections' "$LAB/mariadb.log" || die "MariaDB did not start: $(tail -n 20 "$LAB/mariadb.log")"
}

create_compute_databases() {
  manage nova api_db sync
  manage nova cell_v2 map_cell0
  manage nova cell_v2 create_cell --name cell1 --transport-url fake:/
  manage nova db sync
}

prepare_octavia() {
  echo "$OCTAVIA_SECONDS" >"$LAB/octavia-seconds"
  openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -keyout "$LAB/data/ca.key" -out "$LAB/data/ca.pem"
  manage octavia-db upgrade head
}

# serve SERVICE PORT_OFFSET
serve() {
  launch "$1" "$VENV/bin/python" "$HERE/serve.py" "$1" $((PORT + $2)) "$LAB"
}

# await_service SERVICE PORT_OFFSET
await_service() {
  await_url "$1" 300 "http://127.0.0.1:$((PORT + $2))/"
}

start() {
  require mariadbd
  VENV=$(provide_python openstack "$HERE/requirements.txt")
  mkdir -p "$LAB"/{etc,data}
  "$VENV/bin/python" "$HERE/configure.py" "$LAB" "$PORT"
  # Python compiles these services' code at their first start, and keeps that in the cache.
  export PYTHONPYCACHEPREFIX=$CACHE/python/compiled PYTHONPATH=$HERE:$LAB/etc TMPDIR=$LAB/data NO_PROXY=127.0.0.1
  export OS_{KEYSTONE,PLACEMENT,GLANCE,NOVA,NEUTRON}_CONFIG_DIR="$LAB/etc" OS_NEUTRON_CONFIG_FILES=neutron.conf
  export OS_NOVA_DISABLE_EVENTLET_PATCHING=true

  start_mariadb
  create_databases >>"$LAB/databases.log" 2>&1 &
  local first=$!
  create_compute_databases >>"$LAB/databases.log" 2>&1 &
  { wait $! && wait "$first"; } || die "cannot create the databases: $(tail -n 20 "$LAB/databases.log")"

  serve keystone 0
  serve neutron 2
  serve glance 3
  serve placement 4
  await_service keystone 0
  "$VENV/bin/python" "$HERE/seed.py" accounts "$LAB"
  # Nova registers its hypervisor with Placement as it starts.
  await_service placement 4
  serve nova 1
  [ -z "${OCTAVIA_SECONDS:-}" ] || serve octavia 5
  await_service neutron 2
  await_service glance 3
  await_service nova 1
  [ -z "${OCTAVIA_SECONDS:-}" ] || await_service octavia 5
  "$VENV/bin/python" "$HERE/seed.py" resources "$LAB"
}

case ${2:-} in
  up)
    PORT=${3:-$(free_ports 6)}
    start
    ;;
  down) finish octavia nova neutron glance placement keystone mariadb ;;
  *) die "usage: $0 FOLDER up [PORT] | down" ;;
esac
