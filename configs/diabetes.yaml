# The network of diabetes_sigmoid with ReLU, which lets the gradient through.
# Usually taught with: --trainer.max_epochs 100 --data.test_size 0 --data.val_size 0
name: diabetes
seed_everything: 0
data:
  class_path: litmlp.data.Diabetes
  init_args:
    scaling: none
model:
  class_path: litmlp.models.LitMLP
  init_args:
    network:
      class_path: litmlp.networks.MLP
      init_args:
        hidden: [6, 4]
        activation: relu
    optimizer:
      class_path: torch.optim.SGD
      init_args:
        lr: 0.1
trainer:
  max_epochs: 2000
