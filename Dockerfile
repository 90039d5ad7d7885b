# Any base with Python 3.11 or newer, or with apt to get it. torch brings its own CUDA libraries,
# and a CUDA base would only add a demand on the host's driver.
ARG BASE=python:3.11-slim
FROM ${BASE}

RUN python3 -c 'import ensurepip' 2>/dev/null \
    || (apt-get update \
        && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
            ca-certificates python3 python3-venv \
        && rm -rf /var/lib/apt/lists/*)

ENV VIRTUAL_ENV=/opt/venv PATH=/opt/venv/bin:$PATH UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1
WORKDIR /usr/src/recil-image

# The torch build: a pair of requirements, and the index that has them.
ARG TORCH="torch torchvision"
ARG TORCH_INDEX=""
# The host's version, so that both can use one database.
ARG MLFLOW_VERSION=""

# The dependencies come before the code, so that a change of code does not install them again.
# If there are wheels/ (make wheels), nothing is downloaded.
COPY pyproject.toml wheel[s] ./wheels/
RUN mv wheels/pyproject.toml . \
    && if [ -n "$(ls wheels)" ]; then offline="--no-index --find-links wheels"; fi \
    && python3 -m venv /opt/venv \
    && pip install --quiet --no-cache-dir $offline uv \
    && if [ -n "$TORCH_INDEX" ]; then uv pip install --index-url "$TORCH_INDEX" $TORCH; fi \
    && uv pip install $offline -r pyproject.toml --extra stores hatchling $TORCH \
        "mlflow${MLFLOW_VERSION:+==$MLFLOW_VERSION}"

# `mlflow run` and `recil docker` put the host's code in front of this copy.
COPY LICENSE README.md ./
COPY src src
RUN uv pip install --offline --no-deps --no-build-isolation .

# It runs as the host's user, who has no home here.
ENV HOME=/tmp MLFLOW_DISABLE_TELEMETRY=true RECIL_CONTAINER=1 PYTHONUNBUFFERED=1 GIT_PYTHON_REFRESH=quiet \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENTRYPOINT ["python", "-I", "/usr/src/recil-image/src/recil/container/entry_point.py"]
CMD ["recil", "--help"]
