# No line separates XOR's corners, but two hidden units do.
# To see one layer fail: --model.network.hidden '[]'
name: xor
seed_everything: 0
data:
  class_path: litmlp.data.XOR
model:
  class_path: litmlp.models.LitMLP
  init_args:
    network:
      class_path: litmlp.networks.MLP
      init_args:
        hidden: [2]
        activation: sigmoid
    optimizer:
      class_path: torch.optim.SGD
      init_args:
        lr: 1.0
trainer:
  max_epochs: 5000
