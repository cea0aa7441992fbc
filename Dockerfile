# Targets: cpu (the default) and cuda. To add Ray: --build-arg EXTRAS=remote,robots,ray
ARG PYTHON_VERSION=3.11

FROM python:${PYTHON_VERSION}-slim AS wheel
WORKDIR /source
COPY pyproject.toml README.md ./
COPY app app
COPY client client
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel .

FROM python:${PYTHON_VERSION}-slim AS base
# numba loads its cache with pickle, so the cache is kept apart from /data, where uploads land.
RUN useradd --uid 10001 --user-group --create-home replayserve \
    && install -d -o replayserve -g replayserve /data /var/cache/replayserve \
    && install -d /datasets
ENV PIP_NO_CACHE_DIR=1 \
    PIP_ROOT_USER_ACTION=ignore \
    PYTHONUNBUFFERED=1 \
    NUMBA_CACHE_DIR=/var/cache/replayserve \
    REPLAYSERVE_DATA_DIR=/data \
    REPLAYSERVE_HOST=0.0.0.0
COPY docker/healthcheck.py /usr/local/lib/healthcheck.py
EXPOSE 8000
# The first start imports every file in /datasets, which can take minutes.
HEALTHCHECK --interval=10s --timeout=5s --start-period=30m CMD ["python", "/usr/local/lib/healthcheck.py"]
ENTRYPOINT ["replayserve"]
CMD ["serve", "/datasets"]

FROM base AS cuda
# torch's wheels bring the CUDA libraries, and the container runtime brings the driver.
# This layer is gigabytes, so it comes before anything that changes with the source.
ARG TORCH="torch>=2.4"
RUN pip install "${TORCH}"
ARG EXTRAS=remote,robots
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install "$(echo /wheel/*.whl)[gpu,${EXTRAS}]"
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001

FROM base AS cpu
ARG EXTRAS=remote,robots
RUN --mount=from=wheel,source=/wheel,target=/wheel pip install "$(echo /wheel/*.whl)[${EXTRAS}]"
USER 10001:10001
