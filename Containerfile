# Build for linux/amd64: the pinned helm, kustomize, sops and kubectl exist for no other platform.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG BASE_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
RUN cargo build --profile dist --locked \
    && install -D target/dist/flotilla /programs/flotilla \
    && /programs/flotilla fetch-programs /programs \
    && .ci/notices/gather /notices

FROM ${BASE_IMAGE}
# git asks credential helpers and fetches remote bases, ssh reaches SSH remotes, and ssh-keygen and gpgv check signatures.
# ssh and ssh-keygen refuse a user id that has no name.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git gpgv openssh-client tini \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 flotilla \
    && useradd --uid 65532 --gid 65532 --create-home --no-log-init flotilla
COPY --from=build /programs/ /usr/local/bin/
COPY --from=build /notices/ /usr/share/doc/flotilla/
LABEL org.opencontainers.image.title="Flotilla" \
      org.opencontainers.image.description="A multi-cluster GitOps reconciler" \
      org.opencontainers.image.licenses="Apache-2.0"
# A number, so that the kubelet can tell that it is not root.
USER 65532:65532
ENV HOME=/home/flotilla
# Named, so that an image built from this one can replace them.
ENV FLOTILLA_HELM=/usr/local/bin/helm \
    FLOTILLA_KUSTOMIZE=/usr/local/bin/kustomize \
    FLOTILLA_SOPS=/usr/local/bin/sops
WORKDIR /home/flotilla
EXPOSE 8470 8471
# tini reaps what a killed helper program leaves behind.
ENTRYPOINT ["tini", "--", "flotilla"]
CMD ["--help"]
