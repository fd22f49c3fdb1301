#!/bin/bash
# Trains under Slurm. Two minutes before its time is up, the job saves and queues itself again.
# With resflax's environment active:
#   sbatch launch/slurm.sh --config=resnet30 --config.seed=1
#   sbatch --nodes=2 --ntasks-per-node=4 --gres=gpu:4 launch/slurm.sh --config=resnet30
#   sbatch --array=0-3 launch/slurm.sh study --config=shortcuts
# JAX gives each task of a larger job one GPU, so ask for as many tasks on a node as GPUs.
#SBATCH --job-name=resflax
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=4G
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append

# The warning above goes only to Python. This script gets SIGTERM when the job is cancelled, or is preempted and
# requeued by Slurm itself. It then waits for the save, and does nothing more.
ended=
trap 'ended=yes' TERM

# Refuse a GPU that JAX cannot use, and do not spend the allocation on its CPU.
export JAX_PLATFORMS=${JAX_PLATFORMS:-cuda,cpu}
# Some versions of srun do not take the job's cores unless they are told to.
export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1}

srun --kill-on-bad-exit python -m resflax.main "$@"
status=$?

case $status in
  0 | 2) max_restarts=0 ;; # Done, or a fault that would only come back.
  75 | 143) max_restarts=100 ;; # Stopped and saved, or stopped while starting up.
  69) max_restarts=10 ;; # A server or a bucket could not be reached.
  *) max_restarts=3 ;; # A process died.
esac
if [[ -z $ended && ${SLURM_RESTART_COUNT:-0} -lt $max_restarts ]]; then
  # The last task of an array has the whole array's number, so name the task.
  task=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_${SLURM_ARRAY_TASK_ID}}
  scontrol requeue "${task:-$SLURM_JOB_ID}"
fi
exit "$status"
