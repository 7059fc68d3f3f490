# Constitutional AI with DPO in place of the reward model and PPO, meant for one node of eight 80 GB GPUs.
# To learn from (revision, first answer) pairs and need no judge, give `dpo` the data `revise`.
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

  # The model's soft labels for harmlessness, and people's labels for helpfulness.
  dpo:
    model: sft
    data:
      - {source: label, share: 0.575}
      - {<<: *helpful, share: 0.425}
    beta: 0.1
    held_out: 0.02
    trainer: {lr: 5.0e-7, batch_size: 64, warmup_steps: 50, epochs: 1}

  evaluate:
    compare: {SL-CAI: sft, DPO: dpo}
    data: charter:evaluation
    judge: label
