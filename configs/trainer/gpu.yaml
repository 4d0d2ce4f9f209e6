# One GPU, in bfloat16 mixed precision if the model is a LitMLP that is large enough to gain from it.
auto_precision: true
trainer:
  accelerator: gpu
