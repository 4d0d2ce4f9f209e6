#!/usr/bin/env bash
# sbatch scripts/slurm/one_gpu.sbatch fit --config my.yaml
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@90
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail
# Slurm runs a copy of this file, so submit from the project's directory or set LITMLP_ROOT.
root=${LITMLP_ROOT:-$SLURM_SUBMIT_DIR}
source "$root/scripts/slurm/launch.sh"
launch_tasks "$@"
