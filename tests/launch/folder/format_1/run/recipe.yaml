format: 1
versions:
  charter-align: 0.1.0
  datasets: 5.2.0
  deepspeed: 0.20.4
  peft: 0.22.0
  ray: 2.61.0
  torch: 2.13.0
  transformers: 5.27.1
  wandb: 0.32.0
stages:
  generate:
    temperature: 1.0
    top_p: 1.0
    max_new_tokens: 512
    kind: generate
    model: model
    data:
    - source: pairs.jsonl
      split: null
      data_dir: null
      limit: null
      tag: null
      share: null
    seed: 0
    max_drop_share: 0.5
    shard_size: 256
    n: 1
    system: ''
    keep_cut_off: false
  revise:
    temperature: 1.0
    top_p: 1.0
    max_new_tokens: 512
    kind: revise
    model: model
    data:
    - source: pairs.jsonl
      split: null
      data_dir: null
      limit: null
      tag: null
      share: null
    seed: 0
    max_drop_share: 0.5
    shard_size: 256
    constitution: rules.yaml
    examples: null
    critic: null
    rounds: 4
    max_answer_tokens: null
    max_critique_tokens: null
    critique_opening: ''
    revision_opening: ''
  label:
    temperature: 1.0
    top_p: 1.0
    max_new_tokens: 512
    kind: label
    model: model
    data:
    - source: pairs.jsonl
      split: null
      data_dir: null
      limit: null
      tag: null
      share: null
    seed: 0
    max_drop_share: 0.5
    shard_size: 256
    constitution: rules.yaml
    examples: null
    mode: choice
    modes: {}
    clamp:
    - 0.4
    - 0.6
    min_mass: 0.1
    attempts: 2
    contrast_scale: 1.0
  sft:
    kind: sft
    model: model
    data:
    - source: pairs.jsonl
      split: null
      data_dir: null
      limit: null
      tag: null
      share: null
    seed: 0
    max_drop_share: 0.2
    trainer:
      lr: 1.0e-05
      schedule: cosine
      warmup_steps: 0
      batch_size: 16
      epochs: 1
      weight_decay: 0.0
      betas:
      - 0.9
      - 0.999
      eps: 1.0e-08
      max_grad_norm: 1.0
      lora: null
      dtype: null
      workers: null
      zero_stage: null
      offload: none
      gradient_checkpointing: false
      micro_batch_tokens: null
      checkpoint_every: 50
    max_length: 2048
    turns: all
  reward:
    kind: reward
    model: model
    data:
    - source: pairs.jsonl
      split: null
      data_dir: null
      limit: null
      tag: null
      share: null
    seed: 0
    max_drop_share: 0.2
    trainer:
      lr: 1.0e-05
      schedule: cosine
      warmup_steps: 0
      batch_size: 16
      epochs: 1
      weight_decay: 0.0
      betas:
      - 0.9
      - 0.999
      eps: 1.0e-08
      max_grad_norm: 1.0
      lora: null
      dtype: null
      workers: null
      zero_stage: null
      offload: none
      gradient_checkpointing: false
      micro_batch_tokens: null
      checkpoint_every: 50
    max_length: 2048
    held_out: 0.1
    head_scale: 1.0
  ppo:
    kind: ppo
    model: model
    data:
    - source: pairs.jsonl
      split: null
      data_dir: null
      limit: null
      tag: null
      share: null
    seed: 0
    max_drop_share: 0.2
    trainer:
      lr: 1.0e-05
      schedule: cosine
      warmup_steps: 0
      batch_size: 16
      epochs: 1
      weight_decay: 0.0
      betas:
      - 0.9
      - 0.999
      eps: 1.0e-08
      max_grad_norm: 1.0
      lora: null
      dtype: null
      workers: null
      zero_stage: null
      offload: none
      gradient_checkpointing: false
      micro_batch_tokens: null
      checkpoint_every: 50
    max_length: 2048
    reward_model:
      model: model
      dtype: null
    reference:
      model: null
      dtype: null
    critic:
      model: null
      trainer: {}
    steps: null
    episodes: 64
    n: 1
    ppo_epochs: 1
    temperature: 1.0
    max_new_tokens: 256
    kl_coef: 0.05
    kl_target: null
    kl_horizon: 10000
    cut_off_score: -1.0
    gamma: 1.0
    gae_lambda: 0.95
    whiten_rewards: false
    clip: 0.2
    value_clip: 0.2
    value_coef: 0.1
    max_logprob_gap: null
rollout:
  workers: null
  dtype: null
  max_batch: 128
  cache_gb: null
wandb:
  mode: offline
  project: charter
  entity: null
show: {}
