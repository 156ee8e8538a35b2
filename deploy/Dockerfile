# From the repository's root: docker build --file deploy/Dockerfile --tag dreamd .

# Any glibc image whose python3 is 3.11 or later and has venv.
ARG BASE=python:3.11-slim-bookworm

# Empty, unless a filled tiktoken cache takes its place: --build-context vocabulary=FOLDER
FROM scratch AS vocabulary

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 TIKTOKEN_CACHE_DIR=/opt/dreamd/vocabulary
WORKDIR /source
COPY requirements/runtime.txt ./
RUN python3 -m venv /opt/dreamd && /opt/dreamd/bin/pip install --only-binary :all: --requirement runtime.txt

# tiktoken checks the hash of a cached vocabulary, and downloads one that is missing.
COPY --from=vocabulary / ${TIKTOKEN_CACHE_DIR}/
RUN /opt/dreamd/bin/python -c "import tiktoken; tiktoken.get_encoding('o200k_base')" \
    && chmod -R a+rX "$TIKTOKEN_CACHE_DIR"

COPY . .
RUN /opt/dreamd/bin/pip install --no-deps . && /opt/dreamd/bin/pip check && /opt/dreamd/bin/pip uninstall --yes pip

FROM ${BASE}
COPY --from=build /opt/dreamd /opt/dreamd
# No VOLUME: Kubernetes would back it with scratch space, and a forgotten mount would lose sessions in silence.
RUN useradd --uid 10001 --user-group --home-dir /data --shell /usr/sbin/nologin dreamd \
    && install --directory --owner dreamd --group dreamd /data
ENV PATH=/opt/dreamd/bin:/usr/local/bin:/usr/bin:/bin \
    PYTHONUNBUFFERED=1 \
    TIKTOKEN_CACHE_DIR=/opt/dreamd/vocabulary \
    DREAMD_STORE=/data/dreamd.db
WORKDIR /data
USER 10001:10001
EXPOSE 50051 8787 9464
ENTRYPOINT ["dreamd"]
CMD ["serve"]
