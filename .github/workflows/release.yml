# Publishes a release from a tag such as v0.2.0. The tests run the same make targets, on Linux.
name: release
on:
  push:
    tags: ["v*"]
permissions: {}
jobs:
  macos:
    runs-on: macos-latest
    permissions:
      contents: read
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - name: Build
      run: |
        rustup target add x86_64-apple-darwin aarch64-apple-darwin
        make binary-amd64 binary-arm64
        dist/bin/darwin-arm64/unwedge version
    - uses: actions/upload-artifact@v4
      with:
        name: macos
        path: dist/bin
  release:
    needs: macos
    runs-on: ubuntu-latest
    # The image's bpftool comes from Debian.
    container: rust:1-bookworm
    permissions:
      contents: write
      packages: write
      id-token: write
      attestations: write
    defaults:
      run:
        shell: bash
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - uses: mamba-org/setup-micromamba@v2
    - uses: sigstore/cosign-installer@v3
    - uses: actions/download-artifact@v4
      with:
        name: macos
        path: dist/bin
    - name: Build
      env:
        RELEASE_URL: ${{ github.server_url }}/${{ github.repository }}
      run: |
        make tools
        make image dist
    - name: Check that the tag is the version
      run: test -f "dist/unwedge-${GITHUB_REF_NAME#v}-linux-amd64.tar.gz"
    - name: Push the image
      id: image
      env:
        TOKEN: ${{ github.token }}
      run: |
        target/tools/crane auth login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        name=ghcr.io/${GITHUB_REPOSITORY,,}
        make push IMAGE="$name:${GITHUB_REF_NAME#v}"
        digest=$(target/tools/crane digest "$name:${GITHUB_REF_NAME#v}")
        printf 'name=%s\ndigest=%s\n' "$name" "$digest" >>"$GITHUB_OUTPUT"
        echo "Image: \`$name@$digest\`" >notes.md
    # The image is given the cluster's CA key, so users must be able to tell where it came from.
    - name: Sign the image
      env:
        IMAGE: ${{ steps.image.outputs.name }}@${{ steps.image.outputs.digest }}
      run: cosign sign --yes --recursive "$IMAGE"
    - uses: actions/attest-build-provenance@v2
      with:
        subject-name: ${{ steps.image.outputs.name }}
        subject-digest: ${{ steps.image.outputs.digest }}
        push-to-registry: true
    - uses: actions/attest-build-provenance@v2
      with:
        subject-path: dist/unwedge-*.tar.gz
    - name: Publish the archives
      env:
        GH_TOKEN: ${{ github.token }}
        GH_REPO: ${{ github.repository }}
      run: |
        apt-get update -qq && apt-get install -qq -y gh
        gh release create "$GITHUB_REF_NAME" --notes-file notes.md \
          dist/unwedge-*.tar.gz dist/SHA256SUMS dist/unwedge.cdx.json dist/unwedge.yaml
