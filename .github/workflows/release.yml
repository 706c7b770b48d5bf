# Publishes a release from a tag such as v0.1.0. Everything is built by make targets that the tests run.
name: release
on:
  push:
    tags: ["v*"]
permissions: {}
jobs:
  release:
    runs-on: ubuntu-latest
    # The image's bpftool comes from Debian.
    container: rust:1-bookworm
    permissions:
      contents: write
      packages: write
    defaults:
      run:
        shell: bash
    steps:
    - uses: actions/checkout@v4
      with:
        persist-credentials: false
    - uses: mamba-org/setup-micromamba@v2
    - name: Build
      env:
        RELEASE_URL: ${{ github.server_url }}/${{ github.repository }}
      run: |
        make tools
        make image dist
    - name: Check that the tag is the version
      run: test -f "dist/unwedge-${GITHUB_REF_NAME#v}-linux-amd64.tar.gz"
    - name: Push the image
      env:
        TOKEN: ${{ github.token }}
      run: |
        target/tools/crane auth login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        image=ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
        make push IMAGE="$image"
        echo "Image: \`$image@$(target/tools/crane digest "$image")\`" >notes.md
    - name: Publish the archives
      env:
        GH_TOKEN: ${{ github.token }}
        GH_REPO: ${{ github.repository }}
      run: |
        apt-get update -qq && apt-get install -qq -y gh
        gh release create "$GITHUB_REF_NAME" --notes-file notes.md \
          dist/unwedge-*.tar.gz dist/SHA256SUMS dist/unwedge.cdx.json dist/unwedge.yaml
