seed_everything: 0
trainer:
  accelerator: auto
  strategy: auto
  devices: 1
  num_nodes: 1
  precision: null
  logger: false
  callbacks: null
  fast_dev_run: false
  max_epochs: 30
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
      class_path: litmlp.networks.TabularMLP
      init_args:
        hidden:
        - 8
        frequencies: 6
        frequency_scale: 0.3
        input_scale: true
        sparsity: 2.0
        dropout: null
        layout: null
    optimizer:
      class_path: torch.optim.AdamW
      init_args:
        lr: 0.004
        betas:
        - 0.9
        - 0.99
        eps: 1.0e-08
        weight_decay: 0.2
        amsgrad: false
        maximize: false
        foreach: null
        capturable: false
        differentiable: false
        fused: null
    scheduler: null
    scheduler_interval: null
    warmup: 0.0
    members: 1
    member_settings: null
    averaging: 0.08
    patience: 0.2
    threshold: 0.5
    interval: 0.9
    loss: poisson
    metrics: null
    compile: false
data:
  class_path: litmlp.data.Table
  init_args:
    path: /tmp/litmlp-example/counts.csv
    target:
    - visits
    - calls
    task: auto
    log_target: false
    weight: share
    drop: null
    kinds: null
    time: day
    auto_group: true
    val_path: null
    test_path: null
    separator: null
    encoding: null
    sheet: null
    header: null
    missing: null
    gap_words: true
    decimal: null
    day_first: null
    batch_size: auto
    folds: 3
    scaling: robust
    positive: null
    test_size: 0.2
    val_size: 0.15
    group: null
    split_seed: 0
name: counts
init_from: null
auto_precision: false
baselines: true
