# Stay on the CPU, whatever the machine has.
trainer:
  accelerator: cpu
