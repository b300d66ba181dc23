name: CI

on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: debian:bookworm  # .ci/tools installs Debian's packages
      options: --privileged  # buildah mounts file systems while it builds the image
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends bzip2 ca-certificates curl git python3-venv
      - uses: actions/checkout@v5
      - run: git config --global --add safe.directory '*'  # the runner's user owns the checkout, and root runs the tests
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: .ci/run

  release:
    if: github.ref_type == 'tag'
    needs: test
    runs-on: ubuntu-latest
    timeout-minutes: 45
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
      - name: Name the release
        run: |
          echo "VERSION=${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
      - name: Build the wheel, whose version must be the tag's
        run: |
          pipx run build
          ls "dist/kvgauge-$VERSION-py3-none-any.whl"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build and push the image
        uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: true
          tags: ${{ env.IMAGE }}:${{ env.VERSION }}
          labels: org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
      - name: Build and push the chart, which points to this image and to this release's runbooks
        env:
          RUNBOOKS: ${{ github.server_url }}/${{ github.repository }}/blob/${{ github.ref_name }}/docs/runbooks.md
        run: |
          yq --inplace '.image.repository = strenv(IMAGE) | .runbooksUrl = strenv(RUNBOOKS)' config/helm/kvgauge/values.yaml
          helm package config/helm/kvgauge --destination dist
          helm push "dist/kvgauge-$VERSION.tgz" "oci://$IMAGE/charts"
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --notes-file CHANGELOG.md
