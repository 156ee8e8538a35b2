#!/usr/bin/env bash
# Builds the packages, installs the server and the client beside it, and runs both outside the checkout.
# Run it after .ci/deploy.sh, for Helm.
set -euo pipefail
root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

make --silent dist DIST="$work"
cd "$work"
"$root/.venv/deploy-tools/bin/helm" lint --strict --quiet dreamd-[0-9]*.tgz
uv="$root/.venv/bin/uv --quiet"
$uv venv --python "$root/.venv/bin/python"
$uv pip install --constraints "$root/requirements/ci.txt" dreamd_server-*.whl dreamd_client-*.whl
$uv pip uninstall dreamd-client
.venv/bin/python -c "import dreamd"
.venv/bin/python "$root/.ci/first_run.py" "$work/.venv/bin/dreamd"

# From a git URL, which has only what was committed.
$uv pip install --no-deps --reinstall "git+file://$root@$(git -C "$root" rev-parse HEAD)"
.venv/bin/python "$root/.ci/first_run.py" "$work/.venv/bin/dreamd"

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
