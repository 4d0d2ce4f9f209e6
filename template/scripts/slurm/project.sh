# The only file in this directory that is specific to the project. $root is the project's directory.
python=$root/.venv/bin/python
[[ -x $python ]] || python=python # of the environment from which the job was submitted
program=("$python" -m template_project)
# With --resume job, a requeued job continues its own run.
fit_flags=(--config "$root/configs/trainer/slurm.yaml" --resume job)
