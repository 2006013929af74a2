#!/usr/bin/env bash
# Lays out the image's files: the binary, its other names, and the CA roots.
#
#   assemble.sh BINARY ROOT_FOLDER
set -euo pipefail
umask 022

install -D -m 755 "$1" "$2/bin/cloud-controller-manager"
# The upstream charts start these.
ln -s cloud-controller-manager "$2/bin/aws-cloud-controller-manager"
ln -s cloud-controller-manager "$2/bin/openstack-cloud-controller-manager"
install -D -m 644 /etc/ssl/certs/ca-certificates.crt "$2/etc/ssl/certs/ca-certificates.crt"
