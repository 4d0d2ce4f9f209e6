# One process for each GPU, or two on a machine without any. batch_size is per process.
trainer:
  strategy: ddp
  devices: auto
