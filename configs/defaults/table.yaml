# What --data.path brings with it: the default table model, trained as several folds in one pass.
# Their number, the batch size and the number of epochs follow from the table's size.
data:
  class_path: litmlp.data.Table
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
