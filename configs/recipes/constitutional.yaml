# Constitutional AI (Bai et al. 2022) on hh-rlhf, meant for one node of eight 80 GB GPUs.
# docs/constitutional-ai.md lists where this departs from the paper.
model: mistralai/Mistral-7B-Instruct-v0.1  # Helpful, with no safety training.
constitution: charter:default
trainer: {zero_stage: 3, gradient_checkpointing: true}
shapes:  # For `charter plan`, which downloads nothing.
  mistralai/Mistral-7B-Instruct-v0.1:
    {layers: 32, width: 4096, heads: 32, kv_heads: 8, feed_forward: 14336, vocabulary: 32000, context: 32768}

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
    trainer: {lr: 2.0e-5, schedule: constant, batch_size: 1024, epochs: 1}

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
    trainer: {lr: 3.0e-6, batch_size: 64, epochs: 1}

  # RL-CAI
  ppo:
    model: sft
    reward_model: reward
    data: [*red_team, *helpful]
    episodes: 512
    ppo_epochs: 2
    max_new_tokens: 512
    kl_coef: 0.02
    trainer: {lr: 1.0e-6, eps: 1.0e-5, batch_size: 256, checkpoint_every: 10}

  evaluate:
    compare: {SL-CAI: sft, RL-CAI: ppo}
    data: charter:evaluation
    judge: label
