#!/usr/bin/env bash
# sbatch --array=1-3 scripts/slurm/array.sbatch lines.txt fit --config my.yaml
# Task N adds the flags on line N of lines.txt, and -N to the name of its run.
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

flags_file=${1:?expected a file with one line of flags for each array task}
shift
task_index=${SLURM_ARRAY_TASK_ID:?submit this file with --array=1-N}
if ((task_index < 1 || task_index > $(grep -c "" "$flags_file"))); then
  echo "error: $flags_file has no line $task_index. Submit with --array=1-N for N lines." >&2
  exit 2
fi
split_arguments task_flags "$(sed -n "${task_index}p" "$flags_file" | tr -d "\r")"
launch_tasks "$@" "${task_flags[@]}" --name_suffix="-$task_index"
