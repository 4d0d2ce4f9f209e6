# Two concentric circles, which no line separates. This needs no download.
seed_everything: 42
data:
  class_path: template_project.datamodule.Circles
  init_args:
    num_samples: 1000
    noise: 0.03
    batch_size: 64
    split_seed: 42
model:
  class_path: template_project.module.Classifier
  init_args:
    network:
      class_path: template_project.network.MLP
      init_args:
        input_size: 2
        hidden_sizes: [10, 10]
        output_size: 1
        activation: torch.nn.ReLU
    optimizer:
      class_path: torch.optim.Adam
      init_args:
        lr: 0.01
trainer:
  max_epochs: 50
  check_val_every_n_epoch: 1
  log_every_n_steps: 10
  callbacks:
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args:
        monitor: val/loss
        mode: min
