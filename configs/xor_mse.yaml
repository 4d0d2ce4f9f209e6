# XOR with squared error on a sigmoid, as it was first taught. It learns slowly, and about a
# fifth of all initialisations never solve it.
name: xor_mse
seed_everything: 1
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
        output_activation: sigmoid
    loss: mse
    optimizer:
      class_path: torch.optim.SGD
      init_args:
        lr: 0.1
trainer:
  max_epochs: 30000
