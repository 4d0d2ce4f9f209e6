# The smallest case of backpropagation: one input, one target, and an output that moves to it.
name: single_point
seed_everything: 0
data:
  class_path: litmlp.data.SinglePoint
model:
  class_path: litmlp.models.LitMLP
  init_args:
    network:
      class_path: litmlp.networks.MLP
      init_args:
        hidden: [4]
        activation: sigmoid
        output_activation: sigmoid
    optimizer:
      class_path: torch.optim.SGD
      init_args:
        lr: 0.1
trainer:
  max_epochs: 10000
