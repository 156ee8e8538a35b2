#!/bin/sh
# Regenerates gen/ from the proto, here or under the folder given. Needs `make install-ci` first, for buf.
set -eu
cd "$(dirname "$0")"
../../.venv/bin/buf generate ../../protos --output "${1:-.}"
