# Unscaled inputs near 100 force a tiny learning rate and a long run. Above 4.5e-5, SGD diverges.
name: exam_scores
seed_everything: 0
data:
  class_path: litmlp.data.ExamScores
  init_args:
    batch_size: 32
model:
  class_path: litmlp.models.LitMLP
  init_args:
    network:
      class_path: litmlp.networks.MLP
      init_args:
        hidden: []
    optimizer:
      class_path: torch.optim.SGD
      init_args:
        lr: 1.0e-5
trainer:
  max_epochs: 20000
