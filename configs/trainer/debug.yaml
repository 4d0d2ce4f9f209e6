# A few steps on the CPU that stop at the first NaN with a traceback, in a run folder of their own.
name: debug
trainer:
  accelerator: cpu
  max_epochs: 2
  limit_train_batches: 3
  num_sanity_val_steps: 2
  detect_anomaly: true
  enable_model_summary: true
