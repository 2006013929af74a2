# shellcheck shell=bash
# Finds or installs the programs that the scripts need, without root. Source this file.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
CACHE=${CCM_RS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ccm-rs}
TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
export ROOT TARGET
export PATH=$PATH${KUBEBUILDER_ASSETS:+:$KUBEBUILDER_ASSETS}:$CACHE/bin
mkdir -p "$CACHE/bin"

KUBERNETES_VERSION=1.34.3
ENVTEST_VERSION=v1.34.1

die() {
  echo "error: $*" >&2
  exit 1
}

has() {
  command -v "$1" >/dev/null
}

# Prints the image that the chart installs by default.
default_image() {
  echo "localhost/ccm-rs:$(sed -n 's/^appVersion: //p' "$ROOT/manifests/helm/cloud-controller-manager/Chart.yaml")"
}

# provide PROGRAM...: succeeds if each is on PATH afterwards.
provide() {
  local program
  for program; do
    has "$program" || install_from_conda "$program" || install_from_envtest "$program" ||
      install_from_apt "$program" || return 1
  done
}

# require PROGRAM...: like provide, but stops the script.
require() {
  local program
  for program; do
    provide "$program" || die "$program is missing, and could not be installed. Put it on PATH."
  done
}

install_from_conda() {
  local program=$1 package conda
  case $program in
    kube-apiserver | kube-controller-manager | kube-scheduler) package=kubernetes-server=$KUBERNETES_VERSION ;;
    kubelet) package=kubernetes-node=$KUBERNETES_VERSION ;;
    kubectl) package=kubernetes-client=$KUBERNETES_VERSION ;;
    helm) package=kubernetes-helm ;;
    etcd | actionlint | shellcheck | ruff | openssl) package=$program ;;
    *) return 1 ;;
  esac
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  local prefix=$CACHE/conda/${package/=/-}
  if [ ! -x "$prefix/bin/$program" ]; then
    echo "Installing $package from conda-forge into $prefix" >&2
    rm -rf "$prefix"
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package" >&2 || return 1
  fi
  # Only this one program: the folder also holds a linker and a Python that must not shadow the system's.
  ln -sf "$prefix/bin/$program" "$CACHE/bin/$program"
}

install_from_envtest() {
  case $1 in etcd | kube-apiserver | kubectl) ;; *) return 1 ;; esac
  local platform checksum
  platform=$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  # From envtest-releases.yaml in kubernetes-sigs/controller-tools.
  case $platform in
    linux-amd64) checksum=c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd ;;
    linux-arm64) checksum=bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903 ;;
    darwin-amd64) checksum=d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0 ;;
    darwin-arm64) checksum=43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffcaf759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809 ;;
    *) return 1 ;;
  esac
  local releases=https://github.com/kubernetes-sigs/controller-tools/releases/download
  local name=envtest-$ENVTEST_VERSION-$platform.tar.gz
  echo "Downloading $name into $CACHE" >&2
  curl --fail --silent --show-error --location --output "$CACHE/$name" "$releases/envtest-$ENVTEST_VERSION/$name" || return 1
  unpack_verified "$CACHE/$name" "$checksum"
}

# Unpacks the distribution's package into the cache, with the libraries that this system lacks.
install_from_apt() {
  has apt-get || return 1
  local program=$1 package prefix launch libraries missing=() archive
  case $program in
    mariadbd) package=mariadb-server-core prefix=$CACHE/mariadb ;;
    prometheus | promtool) package=$program prefix=$CACHE/$program ;;
    *) return 1 ;;
  esac
  echo "Unpacking $package into $prefix" >&2
  rm -rf "$prefix"
  mkdir -p "$prefix/lists/partial"
  # With package lists of its own, apt needs no root.
  local apt=(apt-get -qq -o "Dir::State::Lists=$prefix/lists" -o "Dir::Cache=$prefix/lists" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update >&2 || return 1
  if [ "$program" = mariadbd ]; then
    mapfile -t missing < <("${apt[@]}" install --simulate --no-install-recommends "$package" | awk '$1 == "Inst" {print $2}')
  elif ! "${apt[@]}" download --print-uris "$package" >/dev/null 2>&1; then
    # Before Debian 13, promtool had no package of its own.
    package=prometheus
  fi
  (cd "$prefix" && "${apt[@]}" download "$package" "${missing[@]}" >&2) || return 1
  for archive in "$prefix"/*.deb; do
    dpkg-deb --extract "$archive" "$prefix" || return 1
  done
  rm -r "$prefix"/*.deb "$prefix/lists"
  libraries=lib/$(uname -m)-linux-gnu
  launch="\"$prefix/usr/bin/$program\" \"\$@\""
  [ "$program" != mariadbd ] || launch="\"$prefix/usr/sbin/mariadbd\" \"\$@\" --basedir=\"$prefix/usr\""
  cat >"$CACHE/bin/$program" <<END
#!/bin/sh
LD_LIBRARY_PATH="$prefix/usr/$libraries:$prefix/$libraries" exec $launch
END
  chmod +x "$CACHE/bin/$program"
}

# unpack_verified ARCHIVE SHA512: puts the archive's programs into the cache's bin folder.
unpack_verified() {
  local archive=$1 expected=$2 actual folder
  actual=$({ sha512sum "$archive" 2>/dev/null || shasum -a 512 "$archive"; } | cut -d' ' -f1)
  if [ "$actual" != "$expected" ]; then
    rm -f "$archive"
    die "$archive does not have the published checksum"
  fi
  folder=${archive%.tar.gz}
  mkdir -p "$folder"
  tar -xzf "$archive" -C "$folder"
  rm "$archive"
  find "$folder" -type f -exec ln -sf {} "$CACHE/bin/" \;
}

# provide_python NAME REQUIREMENTS: makes a virtual environment, and prints its folder.
provide_python() {
  local venv=$CACHE/python/$1 requirements=$2
  if ! cmp -s "$requirements" "$venv/requirements.txt"; then
    echo "Installing $1 from PyPI into $venv" >&2
    python3 -m venv --clear "$venv" >&2 || return 1
    "$venv/bin/pip" install --quiet --no-compile --requirement "$requirements" >&2 || return 1
    cp "$requirements" "$venv/requirements.txt"
  fi
  echo "$venv"
}
