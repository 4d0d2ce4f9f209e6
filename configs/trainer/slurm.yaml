# A requeued job resumes its own run. The files in scripts/slurm pass this for you.
resume: job
auto_precision: true
