#!/usr/bin/env bash
# Installs the server from its sdist and the client beside it, and runs both outside the checkout.
set -euo pipefail
root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

.venv/bin/python -m build --installer uv --outdir "$work" . >/dev/null 2>&1
.venv/bin/python -m build --installer uv --outdir "$work" --wheel clients/python >/dev/null 2>&1
cd "$work"
uv="$root/.venv/bin/uv --quiet"
$uv venv --python "$root/.venv/bin/python"
$uv pip install --constraints "$root/requirements/ci.txt" dreamd_server-*.whl dreamd_client-*.whl
$uv pip uninstall dreamd-client
.venv/bin/python -c "import dreamd"
DREAMD_TOKENIZER=estimate .venv/bin/dreamd demo --fast | grep -c session.compression.1

# The client alone, on the oldest libraries that it declares.
$uv venv --python "$root/.venv/bin/python" oldest
$uv pip install --python oldest --resolution lowest-direct -r "$root/clients/python/pyproject.toml" dreamd_client-*.whl
.venv/bin/dreamd serve --listen "unix:$work/socket" --ops-listen 127.0.0.1:0 --store memory --tokenizer estimate &
server=$!
trap 'kill "$server"; rm -rf "$work"' EXIT
DREAMD_ADDRESS="unix:$work/socket" oldest/bin/python -c '
import dreamd
message = {"role": "user", "content": "Hello."}
assert dreamd.Client().session("s").append(message).messages == [message]'
