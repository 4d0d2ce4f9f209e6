# XOR from noisy samples. The classes overlap, so no model can average more than 0.955.
# Usually taught with: --trainer.max_epochs 100 --data.test_size 0 --data.val_size 0
# and also with: --model.network.init normal
name: xor_noisy
seed_everything: 2
data:
  class_path: litmlp.data.NoisyXOR
  init_args:
    samples: 1000
    noise: 0.25
    scaling: none
model:
  class_path: litmlp.models.LitMLP
  init_args:
    network:
      class_path: litmlp.networks.MLP
      init_args:
        hidden: [3]
        activation: tanh
    optimizer:
      class_path: torch.optim.SGD
      init_args:
        lr: 1.0
trainer:
  max_epochs: 1000
