# Any base with Python 3.11 or later and its venv module will do.
ARG BASE_IMAGE=docker.io/library/python:3.13-slim

FROM ${BASE_IMAGE} AS build
RUN python3 -m venv /opt/kvgauge
COPY . /source
RUN /opt/kvgauge/bin/pip install --no-cache-dir /source && /opt/kvgauge/bin/pip uninstall --yes pip setuptools

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title="kvgauge" \
      org.opencontainers.image.description="Headroom, hit rate and saturation for LLM inference engines" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /opt/kvgauge /opt/kvgauge
ENV PATH=/opt/kvgauge/bin:/usr/local/bin:/usr/bin:/bin \
    KVGAUGE_LISTEN=0.0.0.0:9488
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 9488
ENTRYPOINT ["kvgauge"]
CMD ["serve"]
