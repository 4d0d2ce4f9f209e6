# Linear layers with no activation between them are one linear layer, which cannot separate rings.
name: circles_linear
seed_everything: 42
data:
  class_path: litmlp.data.Circles
  init_args:
    samples: 1000
    noise: 0.03
    split_seed: 42
    scaling: none
model:
  class_path: litmlp.models.LitMLP
  init_args:
    network:
      class_path: litmlp.networks.MLP
      init_args:
        hidden: [10, 10]
        activation: none
    optimizer:
      class_path: torch.optim.Adam
      init_args:
        lr: 0.01
trainer:
  max_epochs: 1000
