# The data and test rows of the titanic recipe, under the default table model.
name: titanic_best
seed_everything: 0
data:
  class_path: litmlp.data.Titanic
  init_args:
    batch_size: auto
    folds: 8
    scaling: robust
model:
  class_path: litmlp.models.LitMLP
  init_args:
    network:
      class_path: litmlp.networks.TabularMLP
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 0.004
        betas: [0.9, 0.99]
        weight_decay: 0.2
    averaging: 0.08
    patience: 0.2
