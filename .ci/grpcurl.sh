#!/bin/sh
# Puts grpcurl in .venv/grpcurl/bin, where tests/polyglot looks first.
set -eu
if [ ! -x .venv/grpcurl/bin/grpcurl ]; then
    micromamba create --quiet --yes --prefix "$PWD/.venv/grpcurl" --channel conda-forge grpcurl=1.9
fi
