# No line separates XOR's corners, but two hidden units do. It is tested on its training points.
seed_everything: 0
data:
  class_path: template_project.datamodule.XOR
model:
  class_path: template_project.module.Classifier
  init_args:
    network:
      class_path: template_project.network.MLP
      init_args:
        input_size: 2
        hidden_sizes: [2]
        output_size: 1
        activation: torch.nn.Sigmoid
    optimizer:
      class_path: torch.optim.SGD
      init_args:
        lr: 1.0
trainer:
  max_epochs: 2000
  check_val_every_n_epoch: 50
  log_every_n_steps: 1
  callbacks:
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args:
        monitor: val/loss
        mode: min
