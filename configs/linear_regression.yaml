# Gradient descent on one weight, which overshoots and settles: 1.4, 0.84, 1.064, ... 1.
# Also taught with a bias: --model.network.bias true --lr 0.01 --trainer.max_epochs 2000
name: linear_regression
seed_everything: 0
data:
  class_path: litmlp.data.Line
model:
  class_path: litmlp.models.LitMLP
  init_args:
    network:
      class_path: litmlp.networks.MLP
      init_args:
        hidden: []
        bias: false
        init: zeros
    optimizer:
      class_path: torch.optim.SGD
      init_args:
        lr: 0.15
trainer:
  max_epochs: 20
