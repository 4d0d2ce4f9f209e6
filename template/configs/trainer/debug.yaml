# A few steps on the CPU, which stop with a traceback at the first NaN.
trainer:
  accelerator: cpu
  max_epochs: 2
  check_val_every_n_epoch: 1
  limit_train_batches: 3
  log_every_n_steps: 1
  detect_anomaly: true
