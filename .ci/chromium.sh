#!/bin/sh
# Checks the inspector's page with the TypeScript client's tools, so run it after .ci/typescript.sh. Installs the
# Chromium that tests/inspector drives.
set -eu
tools=clients/typescript
inspector=server/dreamd_server/inspector

$tools/node_modules/.bin/tsc --project $inspector
# tsc has found any undefined name, and it knows the browser's.
$tools/node_modules/.bin/eslint --config $tools/eslint.config.js --rule 'no-undef: off' $inspector/page
$tools/node_modules/.bin/prettier --config $tools/package.json --log-level warn --check $inspector

if ! command -v chromium >/dev/null; then
    apt-get update --quiet
    DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends chromium fonts-dejavu-core
fi
