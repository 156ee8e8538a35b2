name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    # .ci/run expects Debian and root. The tests wait for processes to end, so something must reap them.
    container:
      image: debian:12
      options: --init --shm-size=1g
    defaults:
      run:
        shell: bash
    steps:
      - name: Install Debian's tools
        run: |
          apt-get update --quiet
          DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes --no-install-recommends \
            bzip2 ca-certificates curl g++ git make maven openjdk-17-jdk-headless openssl procps python3 python3-venv
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0  # some tests run the code of an earlier release
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: actions/setup-go@v5
        with:
          go-version-file: clients/go/go.mod
          cache-dependency-path: clients/go/**/go.sum
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: bash .ci/run
      - run: make dist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
          if-no-files-found: error
