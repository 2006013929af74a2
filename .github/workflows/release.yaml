name: Release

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
    timeout-minutes: 120
    permissions:
      contents: read
      packages: write
    env:
      CHART: manifests/helm/cloud-controller-manager
    steps:
      - uses: actions/checkout@v4
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Push the image and the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          grep -qxF "appVersion: $version" "$CHART/Chart.yaml"
          hack/image.sh "$registry/ccm-rs:$version" --platform linux/amd64,linux/arm64 --push
          sed -i "s|localhost/ccm-rs|$registry/ccm-rs|" "$CHART/values.yaml"
          helm package "$CHART" --version "$version"
          helm push "cloud-controller-manager-$version.tgz" "oci://$registry/charts"
