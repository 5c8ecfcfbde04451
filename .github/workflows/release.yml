# Publishes the binaries, the image and the charts for a tag such as v1.2.3.
# Set the repository variable REGISTRY to HOST/OWNER, in lower case. Unless the registry takes the workflow's own token,
# also set the variable REGISTRY_USERNAME and the secret REGISTRY_PASSWORD.
name: Release
on:
  push:
    tags: ["v*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  REGISTRY: ${{ vars.REGISTRY }}
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Check the settings and the tag
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY to HOST/OWNER}"
          version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml has $version."
            exit 1
          fi
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo test --locked

  binaries:
    needs: check
    strategy:
      matrix:
        # An older system, so that the binaries run with an older glibc.
        runner: [ubuntu-22.04, ubuntu-22.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Build
        run: |
          cargo build --profile dist --locked
          target/dist/flotilla version
          install -D target/dist/flotilla target/archive/flotilla
          .ci/notices/gather target/archive
          mkdir dist
          tar -czf "dist/flotilla-${GITHUB_REF_NAME#v}-linux-$(uname -m).tar.gz" -C target/archive \
            flotilla LICENSE NOTICE THIRD-PARTY-NOTICES
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist

  publish:
    needs: binaries
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Build the image, and try each program in it
        run: |
          image=$REGISTRY/flotilla:${GITHUB_REF_NAME#v}
          docker build --file Containerfile --tag "$image" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .
          docker run --rm --read-only --tmpfs /tmp --network none --volume "$PWD/examples-repo:/fleet:ro" \
            "$image" validate /fleet
          docker run --rm --network none --env SOPS_DISABLE_VERSION_CHECK=true --entrypoint sh "$image" -ec \
            'sops --version; kubectl version --client; git version; gpgv --version; ssh -V; command -v ssh-keygen'
      - name: Package the charts, with this image as their default
        run: |
          for chart in deploy/helm/*; do
            sed -i "s|^  repository: flotilla$|  repository: $REGISTRY/flotilla|" "$chart/values.yaml"
            helm lint --strict "$chart" --values "$chart/ci/values.yaml"
            helm package "$chart" --destination dist
          done
      - name: Push the image and the charts
        env:
          USERNAME: ${{ vars.REGISTRY_USERNAME || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || (!vars.REGISTRY_USERNAME && github.token) || '' }}
        run: |
          docker login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          docker push "$REGISTRY/flotilla:${GITHUB_REF_NAME#v}"
          for chart in dist/*.tgz; do
            helm push "$chart" "oci://$REGISTRY/charts"
          done
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          (cd dist && sha256sum -- *.tar.gz *.tgz >SHA256SUMS)
          flags=(--verify-tag --generate-notes)
          [[ $GITHUB_REF_NAME != *-* ]] || flags+=(--prerelease)
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" dist/*
