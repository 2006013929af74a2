# shellcheck shell=bash
# Background processes that belong to a lab folder. Source this file, and set LAB.

# launch NAME COMMAND...: the command line must mention $LAB, which is how `finish` knows it again.
launch() {
  local name=$1
  shift
  nohup "$@" >>"$LAB/$name.log" 2>&1 </dev/null &
  echo $! >"$LAB/$name.pid"
}

is_running() {
  [ -f "$LAB/$1.pid" ] && ps -ww -o args= -p "$(cat "$LAB/$1.pid")" | grep -qF -- "$LAB"
}

# finish NAME...
finish() {
  local name
  for name; do
    while is_running "$name"; do
      kill -KILL "$(cat "$LAB/$name.pid")" 2>/dev/null || true
      sleep 0.05
    done
    rm -f "$LAB/$name.pid"
  done
}

# await SECONDS COMMAND...: runs the command until it succeeds.
await() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@" >/dev/null 2>&1; do
    if [ "$SECONDS" -ge "$deadline" ]; then
      echo "error: timed out waiting for: $*" >&2
      return 1
    fi
    sleep 0.1
  done
}

# await_url NAME SECONDS CURL_ARGUMENT...: waits until a launched server answers, or shows why not.
await_url() {
  local name=$1 seconds=$2
  shift 2
  await "$seconds" answers_or_died "$name" "$@" && is_running "$name" && return
  echo "error: $name did not start. Its log ends:" >&2
  tail -n 20 "$LAB/$name.log" >&2
  return 1
}

answers_or_died() {
  local name=$1
  shift
  curl --noproxy '*' --fail --silent --max-time 60 "$@" || ! kill -0 "$(cat "$LAB/$name.pid")"
}

# free_ports COUNT: prints the first of COUNT unused ports, below the range that clients take theirs from.
free_ports() {
  local first port
  while :; do
    first=$((10000 + RANDOM % 900 * 10))
    for ((port = first; port < first + $1; port++)); do
      ! (: <"/dev/tcp/127.0.0.1/$port") 2>/dev/null || continue 2
    done
    echo "$first"
    return
  done
}
