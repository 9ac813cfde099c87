# A tag such as v0.1.0 publishes the image and the chart to this repository's own container registry,
# and attaches the wheel, the chart and the CRD to a GitHub release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/test.yaml

  publish:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3

      - name: Check that the tag is the project's version
        run: |
          pip install --constraint constraints-dev.txt hatchling
          version=$(python -m hatchling version)
          test "$GITHUB_REF_NAME" = "v$version"
          echo "VERSION=$version" >>"$GITHUB_ENV"
          echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"

      - name: Build the wheel and the chart
        run: |
          python -m hatchling build
          sed -i "s|repository: localhost/kubereduce|repository: $IMAGE|; /No image is published/d" charts/kubereduce/values.yaml
          helm package charts/kubereduce --destination dist

      - name: Push the image and the chart
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx build --platform linux/amd64,linux/arm64 --tag "$IMAGE:$VERSION" --push \
            --label "org.opencontainers.image.version=$VERSION" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          helm push "dist/kubereduce-$VERSION.tgz" "oci://$IMAGE/charts"

      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes-file CHANGELOG.md dist/* crds/*.yaml
