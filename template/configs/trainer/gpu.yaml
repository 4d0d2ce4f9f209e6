# One GPU. For a large network, add --trainer.precision bf16-mixed.
trainer:
  accelerator: gpu
  devices: 1
