# The only file in this directory that is specific to the project. $root is the project's directory.
program=("$root/scripts/run")
fit_flags=(--config "$root/configs/trainer/slurm.yaml")
