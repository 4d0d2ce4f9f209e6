# A real table, with gaps and categories. Its fills and scales are fitted without the test rows.
# Usually taught on all 623 rows: --data.val_size 0
name: titanic
seed_everything: 0
data:
  class_path: litmlp.data.Titanic
  init_args:
    batch_size: 64
model:
  class_path: litmlp.models.LitMLP
  init_args:
    network:
      class_path: litmlp.networks.MLP
      init_args:
        hidden: [64, 32]
        activation: sigmoid
    optimizer:
      class_path: torch.optim.SGD
      init_args:
        lr: 0.05
trainer:
  max_epochs: 1000
