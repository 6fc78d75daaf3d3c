# From the project's root: docker build -f deploy/Dockerfile -t bovwdist .
# BASE needs python3, 3.11 or later, with venv.
ARG BASE=python:3.12-slim

FROM ${BASE} AS build
ARG EXTRAS=all
COPY . /source
RUN python3 -m venv /opt/bovwdist && /opt/bovwdist/bin/pip install --no-cache-dir "/source[${EXTRAS}]"
RUN /opt/bovwdist/bin/bovwdist compile

FROM ${BASE}
COPY --from=build /opt/bovwdist /opt/bovwdist
# A CPU without AVX2 compiles its kernels on first use. Only /tmp need be writable.
ENV PATH=/opt/bovwdist/bin:$PATH HOME=/tmp NUMBA_CACHE_DIR=/tmp/kernels PYTHONUNBUFFERED=1
USER 10001:10001
WORKDIR /tmp
ENTRYPOINT ["bovwdist"]
CMD ["--help"]
