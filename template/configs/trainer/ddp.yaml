# One process for each GPU. batch_size is per process. On a CPU, add --trainer.devices 2.
trainer:
  strategy: ddp
  devices: auto
