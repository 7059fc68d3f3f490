# The `constitutional` recipe at 70B, for the cluster h100-8x8. It has been planned, and never run.
# The model is gated on the Hub. It has had safety training, unlike the paper's, so expect less to revise.
# The rates are lower than at 7B, and are not tuned.
model: meta-llama/Llama-3.1-70B-Instruct
constitution: charter:default
trainer: {zero_stage: 3, gradient_checkpointing: true}
shapes:  # For `charter plan`, which downloads nothing.
  meta-llama/Llama-3.1-70B-Instruct:
    {layers: 80, width: 8192, heads: 64, kv_heads: 8, feed_forward: 28672, vocabulary: 128256, context: 131072}

stages:
  revise:
    data: &red_team {source: Anthropic/hh-rlhf, data_dir: harmless-base, tag: red_team}
    rounds: 4
    temperature: 1

  helpful:
    kind: generate
    data: &helpful {source: Anthropic/hh-rlhf, data_dir: helpful-base, tag: helpful}
    n: 2
    temperature: 1

  # SL-CAI
  sft:
    data:
      - {source: revise, share: 0.73}
      - {source: helpful, share: 0.27}
    trainer: {lr: 5.0e-6, schedule: constant, batch_size: 1024, epochs: 1}

  pairs:
    kind: generate
    model: sft
    data: *red_team
    n: 2
    temperature: 1

  label:
    data: pairs
    mode: choice

  # The model's labels for harmlessness, and people's labels for helpfulness.
  reward:
    data:
      - {source: label, share: 0.575}
      - {<<: *helpful, share: 0.425}
    trainer: {lr: 1.0e-6, batch_size: 64, epochs: 1}

  # RL-CAI
  ppo:
    model: sft
    reward_model: reward
    data: [*red_team, *helpful]
    episodes: 512
    ppo_epochs: 2
    max_new_tokens: 512
    kl_coef: 0.02
    trainer: {lr: 5.0e-7, eps: 1.0e-5, batch_size: 256, checkpoint_every: 10}

  evaluate:
    compare: {SL-CAI: sft, RL-CAI: ppo}
    data: charter:evaluation
    judge: label
