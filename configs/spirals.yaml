# Two winding arms. The boundary needs many folds, and so a deeper network than circles does.
name: spirals
seed_everything: 0
data:
  class_path: litmlp.data.Spirals
  init_args:
    noise: 0.025
model:
  class_path: litmlp.models.LitMLP
  init_args:
    network:
      class_path: litmlp.networks.MLP
      init_args:
        hidden: [12, 12, 12]
        activation: tanh
    optimizer:
      class_path: torch.optim.Adam
      init_args:
        lr: 0.01
trainer:
  max_epochs: 1500
