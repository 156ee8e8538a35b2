#!/bin/sh
# Puts pydantic-ai and LiteLLM in .venv/frameworks, where tests/sdks looks for them. Run it after `make install-ci`.
set -eu
uv=".venv/bin/uv --quiet"

if [ "${1:-}" = --lock ]; then
    $uv pip compile requirements/frameworks.in --upgrade --universal --python-version 3.11 --no-header --no-annotate \
        --output-file requirements/frameworks.txt
fi
$uv venv --allow-existing --python .venv/bin/python .venv/frameworks
$uv pip sync --python .venv/frameworks requirements/frameworks.txt
