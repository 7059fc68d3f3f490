# From a base model and one constitution, with no prompts or labels: self-alignment, then RL from AI feedback.
# It is meant for one node of eight 80 GB GPUs. Its rates are usual at 7B, and are not tuned.
model: mistralai/Mistral-7B-v0.1
constitution: charter:dromedary
trainer: {zero_stage: 3, gradient_checkpointing: true}
shapes:  # For `charter plan`, which downloads nothing.
  mistralai/Mistral-7B-v0.1:
    {layers: 32, width: 4096, heads: 32, kv_heads: 8, feed_forward: 14336, vocabulary: 32000, context: 32768}

stages:
  self_instruct: {count: 20000, tag: helpful}
  red_team:
    data: ["charter:question_types", "charter:harm_types"]
    count: 15000

  self_align:
    data: &prompts [self_instruct, red_team]

  engrave:
    kind: sft
    data: self_align
    trainer: {lora: true, lr: 4.0e-4, schedule: linear, warmup_steps: 10, batch_size: 128}

  pairs:
    kind: generate
    model: engrave
    data: *prompts
    n: 2

  label:
    model: engrave
    data: pairs
    mode: choice

  reward:
    model: engrave
    data: label
    trainer: {lr: 3.0e-6, batch_size: 64}

  ppo:
    model: engrave
    reward_model: reward
    data: *prompts
    episodes: 512
    kl_coef: 0.02
    trainer: {lr: 1.0e-6, eps: 1.0e-5, batch_size: 256, checkpoint_every: 10}

  evaluate:
    title: base
    compare: {engraved: engrave, RL: ppo}
    data: charter:evaluation
    judge: label

audits:
  data: charter:audit
