# A tag such as v1.2.3 gives a draft release with the packages and the image. Nothing goes to a registry.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  version:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check the tag against pyproject.toml
        run: |
          version=$(python3 .ci/version.py)
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "the tag is $GITHUB_REF_NAME, but the version is $version" >&2
            exit 1
          fi

  ci:
    needs: version
    uses: ./.github/workflows/ci.yaml

  release:
    needs: ci
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist
      - name: Build and try the image
        shell: bash
        run: |
          version=${GITHUB_REF_NAME#v}
          docker build --file deploy/Dockerfile --tag "dreamd:$version" .
          docker run --rm --network none --read-only --tmpfs /tmp "dreamd:$version" demo --fast
          docker save "dreamd:$version" | gzip >"dist/dreamd-image-$version.tar.gz"
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd dist && sha256sum -- dreamd* >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --notes "See CHANGELOG.md."
