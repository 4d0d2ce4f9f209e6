# A first real MLP: ten classes, shuffled mini-batches and dropout.
name: digits
seed_everything: 0
data:
  class_path: litmlp.data.Digits
  init_args:
    batch_size: 64
    scaling: minmax
model:
  class_path: litmlp.models.LitMLP
  init_args:
    network:
      class_path: litmlp.networks.MLP
      init_args:
        hidden: [128, 64]
        activation: relu
        dropout: 0.1
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 0.003
trainer:
  max_epochs: 60
