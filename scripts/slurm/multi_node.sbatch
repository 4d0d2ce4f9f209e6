#!/usr/bin/env bash
# sbatch --nodes=4 scripts/slurm/multi_node.sbatch fit --config my.yaml
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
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
