#!/bin/sh
# Prints the extra that suits this machine's NVIDIA GPUs: `cuda`, `cuda12`, or nothing if there is none.
# CUDA 13 needs driver 580 and compute capability 7.5. A V100 or P100, or an older driver, needs CUDA 12.
PATH=$PATH:/usr/lib/wsl/lib
if cards=$(nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader 2> /dev/null); then
  echo "$cards" | awk -F ', ' '$1 + 0 < 580 || $2 + 0 < 7.5 { old = 1 } END { print old ? "cuda12" : "cuda" }'
elif [ -e /dev/nvidiactl ]; then
  echo cuda # A container may have the card and not the tool.
fi
