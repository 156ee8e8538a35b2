#!/bin/sh
# Checks the Go client and its examples. Run it after `make install-ci`, and before tests/polyglot, which needs the
# modules that it downloads.
set -eu
cd clients/go
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

./generate.sh "$scratch"
diff -r gen "$scratch/gen" || { echo "clients/go/gen is stale: run clients/go/generate.sh" >&2; exit 1; }

gofmt -d .

staticcheck=$(go -C tools tool -n staticcheck)
for module in . examples; do
    go -C "$module" mod tidy -diff
    go -C "$module" vet ./...
    (cd "$module" && "$staticcheck" ./...)
done

go test -race -count 1 -timeout 3m ./...
go -C examples test -count 1 -timeout 3m -bench . -benchtime 1x ./...
