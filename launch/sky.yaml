# A SkyPilot managed job on spot GPUs. From the top of the clone:
#   sky jobs launch launch/sky.yaml --env BUCKET=gs://my-bucket --env CONFIG=resnet30 --env OVERRIDES=--config.seed=1
# Add --num-nodes 2 or --gpus H100:8 for more. SkyPilot replaces a preempted machine, and the run resumes.
name: resflax
workdir: .
num_nodes: 1

resources:
  accelerators: L4:1
  use_spot: true
  job_recovery:
    recover_on_exit_codes: [75] # Stopped by a signal, and saved.
    max_restarts_on_errors: 3 # A node has died, or a server or the bucket could not be reached.

envs:
  BUCKET: # One that exists.
  CONFIG: resnet30
  OVERRIDES: "" # Separated by spaces.
  JAX_PLATFORMS: cuda,cpu # Refuse a GPU that JAX cannot use, and do not train on its machine's CPU.

file_mounts:
  /bucket:
    source: ${BUCKET}
    mode: MOUNT

setup: |
  set -eu
  PATH="$HOME/.local/bin:$PATH" # Where SkyPilot puts uv.
  uv venv --allow-existing --python 3.14 ~/resflax-env
  cuda=$(sh launch/cuda_extra.sh)
  uv pip install --python ~/resflax-env --compile-bytecode --constraint requirements.lock ".[${cuda:-cuda},all]"

run: |
  set -eu
  # The default run folder, runs/NAME-HASH, then lies in the bucket.
  mkdir -p /bucket/runs
  ln -sfnT /bucket/runs runs
  # Downloads are kept there too, so that a new machine need not fetch them again.
  export RESFLAX_DOWNLOADS=/bucket/downloads
  read -ra flags <<< "${OVERRIDES}"
  exec ~/resflax-env/bin/python -m resflax.main --config="${CONFIG}" "${flags[@]}" \
    --coordinator="${SKYPILOT_NODE_IPS%%$'\n'*}:8476" \
    --processes="${SKYPILOT_NUM_NODES}" --process-id="${SKYPILOT_NODE_RANK}"
