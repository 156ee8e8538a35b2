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
go mod tidy -diff
go vet ./...
"$(go -C tools tool -n staticcheck)" ./...
go test -race -vet=off -count 1 -timeout 3m .

# No staticcheck here: it would first analyse the whole of OpenAI's SDK.
cd examples
go mod tidy -diff
go test -vet=all -count 1 -timeout 3m -bench . -benchtime 1x ./...
