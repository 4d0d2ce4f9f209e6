# Logistic regression for several classes: one output for each species of iris.
name: softmax_regression
seed_everything: 0
data:
  class_path: litmlp.data.Iris
model:
  class_path: litmlp.models.LitMLP
  init_args:
    network:
      class_path: litmlp.networks.MLP
      init_args:
        hidden: []
    optimizer:
      class_path: torch.optim.Adam
      init_args:
        lr: 0.05
trainer:
  max_epochs: 500
