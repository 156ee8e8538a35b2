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

# A program that gets the client through a library. The manual's steps must do, with no download.
client=$PWD
mkdir "$scratch/library" "$scratch/program"
cat >"$scratch/library/library.go" <<'GO'
package library

import "example.com/dreamd"

var Open = dreamd.NewClient
GO
cat >"$scratch/program/main.go" <<'GO'
package main

import "example.com/library"

func main() {
	client, err := library.Open()
	if err != nil {
		panic(err)
	}
	client.Close()
}
GO
for module in library program; do
    cp go.sum "$scratch/$module"
    go -C "$scratch/$module" mod init "example.com/$module" 2>/dev/null
    go -C "$scratch/$module" mod edit -replace "example.com/dreamd=$client" -replace example.com/library=../library
    GOPROXY=off go -C "$scratch/$module" mod tidy
done
go -C "$scratch/program" run .

# No staticcheck here: it would first analyse the whole of OpenAI's SDK.
cd examples
go mod tidy -diff
go test -vet=all -count 1 -timeout 3m -bench . -benchtime 1x ./...
