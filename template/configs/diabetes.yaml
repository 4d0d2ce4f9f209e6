# The Pima Indians diabetes data of the US National Institute of Diabetes and Digestive and Kidney
# Diseases, as scaled for Sung Kim's PyTorchZeroToAll. No license is known. Label 0 means diabetic.
seed_everything: 0
data:
  class_path: template_project.datamodule.CSVFile
  init_args:
    path: data/diabetes.csv.gz
    url: https://raw.githubusercontent.com/hunkim/PyTorchZeroToAll/e5a260fac0b4ff1e2ec434fc6f0d962ac97fc289/data/diabetes.csv.gz
    sha256: 398214d0f6b7f4a722f598d8e424f28bc078abbd16ebdeea0f8e264492325aa4
    column_names: [pregnancies, glucose, pressure, skin, insulin, bmi, pedigree, age, healthy]
    target: healthy
    preprocessor:
      class_path: template_project.preprocessing.Preprocessor
      init_args:
        unscaled: [pregnancies, glucose, pressure, skin, insulin, bmi, pedigree, age]
    batch_size: 1024 # all training rows
model:
  class_path: template_project.module.Classifier
  init_args:
    network:
      class_path: template_project.network.MLP
      init_args:
        input_size: 8
        hidden_sizes: [6, 4]
        output_size: 1
        activation: torch.nn.ReLU
    optimizer:
      class_path: torch.optim.SGD
      init_args:
        lr: 0.1
trainer:
  max_epochs: 2000
  check_val_every_n_epoch: 20
  log_every_n_steps: 1
  callbacks:
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args:
        monitor: val/loss
        mode: min
