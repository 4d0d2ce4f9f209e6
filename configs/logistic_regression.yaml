# One linear layer under cross-entropy is logistic regression. The loss has one minimum, so there is
# no checkpoint to pick: this trains on all non-test rows and ends at scikit-learn's weights.
name: logistic_regression
seed_everything: 0
data:
  class_path: litmlp.data.Diabetes
  init_args:
    scaling: none
    val_size: 0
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
  max_epochs: 1000
