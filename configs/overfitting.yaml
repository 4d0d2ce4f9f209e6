# A large network on few, noisy points. It learns them by heart, and gets worse on new ones.
name: overfitting
seed_everything: 2
data:
  class_path: litmlp.data.NoisyXOR
  init_args:
    samples: 150
    noise: 0.35
    val_size: 0.4
    scaling: none
model:
  class_path: litmlp.models.LitMLP
  init_args:
    network:
      class_path: litmlp.networks.MLP
      init_args:
        hidden: [64, 64]
        activation: tanh
    optimizer:
      class_path: torch.optim.Adam
      init_args:
        lr: 0.01
trainer:
  max_epochs: 1000
