# Kaggle's Titanic passengers, as republished in the R package titanic under CC0.
seed_everything: 0
data:
  class_path: template_project.datamodule.CSVFile
  init_args:
    path: data/titanic.csv
    url: https://raw.githubusercontent.com/cran/titanic/a2e2f973f57a9c94605adecc260b44fbc523aa16/inst/data-raw/train.csv
    sha256: 7d118fef8b6ccf7f81111877bc388536f7b1e498a655e3d649d19aaa010e9f6f
    target: Survived
    preprocessor:
      class_path: template_project.preprocessing.Preprocessor
      init_args:
        scaled: [Age, Fare, Pclass]
        unscaled: [SibSp, Parch]
        categorical: [Sex, Embarked]
        fill_groups: {Age: Pclass}
    batch_size: 64
    test_size: 0.3
    stratify: false
    split_seed: 55
model:
  class_path: template_project.module.Classifier
  init_args:
    network:
      class_path: template_project.network.MLP
      init_args:
        input_size: 10
        hidden_sizes: [64, 32]
        output_size: 1
        activation: torch.nn.Sigmoid
    optimizer:
      class_path: torch.optim.SGD
      init_args:
        lr: 0.05
trainer:
  max_epochs: 1000
  check_val_every_n_epoch: 10
  log_every_n_steps: 9
  callbacks:
    - class_path: lightning.pytorch.callbacks.ModelCheckpoint
      init_args:
        monitor: val/loss
        mode: min
