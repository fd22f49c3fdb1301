# From the top of the clone:
#   docker build --file launch/Dockerfile --tag resflax .
#   docker run --gpus all --volume "$PWD/work:/work" resflax --config=resnet30 --config.seed=1
# For several GPUs, NCCL also needs: --shm-size=1g --ulimit memlock=-1
#
# JAX's wheels bring CUDA with them, so the host needs only driver 580 or later and NVIDIA's container toolkit.
# For an older driver, a V100 or a P100, build with --build-arg CUDA=cuda12.
FROM python:3.14-slim-bookworm

# Debian keeps only the latest revision of a package, so a pinned one would soon fail to install.
# hadolint ignore=DL3008
RUN apt-get update && apt-get install --yes --no-install-recommends tini && rm -rf /var/lib/apt/lists/*

WORKDIR /source
COPY . .
ARG CUDA=cuda
RUN pip install --no-cache-dir --constraint requirements.lock ".[${CUDA},all]"

# Run folders, data, trained weights and compiled programs all go in the one volume.
WORKDIR /work
ENV RESFLAX_CACHE=/work/cache HF_HOME=/work/cache/huggingface NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Refuse a GPU that JAX cannot use, and do not train on its machine's CPU.
ENV JAX_PLATFORMS=cuda,cpu

# No shell stands between `docker stop` and Python. Process 1 ignores a signal that it has no handler for, as during
# start-up, so tini takes that place.
ENTRYPOINT ["tini", "--", "python", "-m", "resflax.main"]
