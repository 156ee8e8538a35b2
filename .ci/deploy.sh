#!/bin/sh
# Puts the programs that tests/deploy and `make dist` need in .venv/deploy-tools/bin, where the tests look first.
set -eu
tools="$PWD/.venv/deploy-tools"

if [ ! -x "$tools/bin/helm" ]; then
    rm -rf "$tools"  # it may be from before the list grew
    micromamba create --quiet --yes --prefix "$tools" --channel conda-forge \
        kubernetes-server=1.34 kubernetes-client=1.34 kubernetes-helm=4 etcd kustomize docker-compose actionlint
fi

# Unpacked, not installed: installing the package would start a Prometheus service.
if [ ! -x "$tools/bin/promtool" ]; then
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    apt-get update -qq
    (cd "$scratch" && apt-get download -qq -o APT::Sandbox::User=root prometheus && dpkg-deb --extract ./*.deb .)
    cp "$scratch/usr/bin/prometheus" "$scratch/usr/bin/promtool" "$tools/bin/"
fi
