#!/usr/bin/env bash
# Checks the TypeScript client. Needs Node 20 or later, openssl, and dreamd installed in .venv.
set -euo pipefail
cd "$(dirname "$0")/../clients/typescript"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

npm ci --prefer-offline --ignore-scripts --no-audit --no-fund --loglevel=error
if grep -q '"resolved"' package-lock.json; then
  echo "package-lock.json holds download addresses; run npm install in clients/typescript" >&2
  exit 1
fi

npm run --silent generate -- --output "$scratch"
if ! diff -r src/gen "$scratch/src/gen"; then
  echo "src/gen is stale; run npm run generate in clients/typescript" >&2
  exit 1
fi

rm -rf build dist
npm run --silent compile
npm run --silent lint &
linting=$!
npm test --silent
wait "$linting"

# The tarball must work in a project that has nothing else.
npm pack --silent --ignore-scripts --pack-destination "$scratch"
cd "$scratch"
echo '{"type": "module"}' >package.json
npm install --ignore-scripts --no-audit --no-fund --prefer-offline --loglevel=error ./dreamd-client-*.tgz
node --no-warnings --input-type=module --eval '
  import assert from "node:assert";
  import { Client, UnavailableError } from "dreamd-client";
  import { dreamdMemory } from "dreamd-client/ai-sdk";
  const client = new Client({ address: `unix:${process.cwd()}/absent`, retryMs: 0 });
  await assert.rejects(client.session("chat").context(), UnavailableError);
  const messages = [{ role: "user", content: "Hi" }];
  assert.deepEqual(await dreamdMemory(client, "chat").prepareStep({ steps: [], messages }), { messages });
'
