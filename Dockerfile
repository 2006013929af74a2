# Builds for amd64 and arm64, on either, without emulation. hack/image.sh runs it.
# Podman resolves no short name.
ARG BUILDER=docker.io/library/rust:1.95-bookworm

FROM --platform=$BUILDPLATFORM $BUILDER AS build
ARG TARGETARCH
# Or kind, which builds far sooner: it is not optimized, and has only the fake provider.
ARG PROFILE=release
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/cache,sharing=locked hack/image/compile.sh "$TARGETARCH" "$PROFILE" /cache /out

FROM scratch
COPY --from=build /out/ /
USER 65532:65532
ENV PATH=/bin
ENTRYPOINT ["/bin/cloud-controller-manager"]
