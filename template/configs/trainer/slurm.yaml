# The files in scripts/slurm pass this to fit, before your own configs.
trainer:
  enable_progress_bar: false
