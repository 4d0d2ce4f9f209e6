# Sourced by the sbatch files, which set $root to the project's directory. Environment variables:
#   LITMLP_PREFIX   runs before the program on every task, such as "apptainer exec --nv my.sif"
#   LITMLP_PROGRAM  replaces the program of project.sh, such as "python -m litmlp"
source "$root/scripts/slurm/project.sh"

# split_arguments ARRAY TEXT splits TEXT at whitespace outside quotes. Nothing in it is evaluated.
split_arguments() {
  xargs -r true <<<"$2" # fails on an unmatched quote
  mapfile -d "" "$1" < <(xargs -r printf "%s\0" <<<"$2")
}

# launch_tasks COMMAND [flags] runs the program on every task, and requeues the job if Slurm's
# time limit warning (SIGUSR1) stopped it.
launch_tasks() {
  local command=${1:?expected a command and its flags, such as: fit --config my.yaml}
  shift
  local prefix=() received_warning=0 status=0
  split_arguments prefix "${LITMLP_PREFIX:-}"
  [[ -z ${LITMLP_PROGRAM:-} ]] || split_arguments program "$LITMLP_PROGRAM"
  [[ $command != fit ]] || set -- "${fit_flags[@]}" "$@"

  # An array's last task has the job ID of the whole array, so address it by its index too.
  local job_id=$SLURM_JOB_ID
  [[ -z ${SLURM_ARRAY_TASK_ID:-} ]] || job_id=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID

  # A job that was submitted from a step, such as `srun --pty bash`, inherits that step's
  # variables. srun would apply its CPU binding to CPUs that this job does not have.
  [[ -z ${SLURM_STEP_ID:-} ]] || unset "${!SLURM_STEP_@}" "${!SLURM_PTY_@}" "${!SLURM_CPU_BIND@}"

  trap 'received_warning=1; scancel --signal=USR1 "$job_id"' USR1
  trap : TERM # on preemption the tasks receive SIGTERM too, and need time to save
  # From Slurm 22.05 on, srun does not inherit sbatch's --cpus-per-task.
  srun --kill-on-bad-exit ${SLURM_CPUS_PER_TASK:+--cpus-per-task="$SLURM_CPUS_PER_TASK"} \
    "${prefix[@]}" "${program[@]}" "$command" "$@" &
  local srun_pid=$!
  while true; do # a trapped signal interrupts wait
    wait "$srun_pid" && status=0 || status=$?
    kill -0 "$srun_pid" 2>/dev/null || break
  done

  if ((status != 0 && (received_warning || status == 128 + $(kill -l USR1)))); then
    scontrol requeue "$job_id"
  fi
  return "$status"
}
