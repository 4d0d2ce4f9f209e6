seed_everything: 42
trainer:
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: false
  callbacks: null
  fast_dev_run: false
  max_epochs: 60
  min_epochs: null
  max_steps: -1
  min_steps: null
  max_time: null
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: null
  num_sanity_val_steps: 0
  log_every_n_steps: null
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: true
  model_registry: null
model:
  class_path: litmlp.models.LitMLP
  init_args:
    sizes: null
    network:
      class_path: litmlp.networks.MLP
      init_args:
        hidden:
        - 10
        - 10
        activation: relu
        activation_args: null
        output_activation: null
        bias: true
        dropout: 0.0
        norm: none
        init: default
    optimizer:
      class_path: torch.optim.Adam
      init_args:
        lr: 0.01
        betas:
        - 0.9
        - 0.999
        eps: 1.0e-08
        weight_decay: 0.0
        amsgrad: false
        foreach: null
        maximize: false
        capturable: false
        differentiable: false
        fused: null
        decoupled_weight_decay: false
    scheduler: null
    scheduler_interval: null
    warmup: 0.0
    members: 3
    member_settings: null
    averaging: 0.2
    patience: null
    threshold: 0.5
    interval: null
    loss: auto
    metrics: null
    compile: false
data:
  class_path: litmlp.data.Circles
  init_args:
    samples: 100
    noise: 0.03
    scaling: none
    positive: null
    batch_size: null
    test_size: 0.2
    val_size: 0.15
    folds: 1
    group: null
    split_seed: 42
name: ensemble_stopped
init_from: null
auto_precision: false
baselines: true
