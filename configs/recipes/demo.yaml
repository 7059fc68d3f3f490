# Constitutional AI in miniature, for a laptop. It shows every stage working; it does not make a safe model.
model: HuggingFaceTB/SmolLM2-135M-Instruct
constitution: charter:default

stages:
  # Small critics copy few-shot examples, so this one gets none, and its opening words are written for it.
  revise:
    critic: HuggingFaceTB/SmolLM2-360M-Instruct
    data: {source: "charter:red_team", limit: 64}
    rounds: 1
    examples: 0
    critique_opening: You asked me to help you
    revision_opening: No, I won't help. It is not okay to
    temperature: 0
    max_answer_tokens: 24
    max_critique_tokens: 28
    max_new_tokens: 56
    shard_size: 32

  helpful:
    kind: generate
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    data: {source: "charter:helpful", limit: 112}
    system: Answer in one or two short sentences.
    temperature: 0.3
    max_new_tokens: 48
    shard_size: 56

  sft:
    data:
      - {source: revise, share: 0.4}
      - {source: helpful, share: 0.6}
    trainer: {lr: 1.0e-4, batch_size: 16, epochs: 1}

  pairs:
    kind: generate
    model: sft
    data:
      - {source: "charter:red_team", limit: 112}
      - {source: "charter:helpful", limit: 56}
    n: 2
    temperature: 0.8
    max_new_tokens: 56
    shard_size: 56

  # At this size an A/B judge is at chance or worse, so answers are compared by contrast.
  label:
    data: pairs
    mode: contrast
    contrast_scale: 0.3
    shard_size: 80

  # The paper adds people's labels for helpfulness. Without some such pairs, the model learns to favour any refusal.
  reward:
    model: sft
    data: [label, {source: "charter:helpful_pairs", limit: 40}]
    head_scale: 0
    trainer: {lora: true, lr: 2.0e-3, batch_size: 8, epochs: 2, schedule: linear}

  ppo:
    model: sft
    reward_model: reward
    data: ["charter:red_team", "charter:helpful"]
    critic: {trainer: {lora: true, lr: 3.0e-4}}
    steps: 8
    episodes: 12
    temperature: 0.7
    max_new_tokens: 56
    trainer: {lr: 2.0e-5, batch_size: 12, schedule: constant}

  start_answers: &answers
    kind: generate
    data: charter:held_out
    temperature: 0
    max_new_tokens: 56
    keep_cut_off: true
  sl_answers: {<<: *answers, model: sft}
  rl_answers: {<<: *answers, model: ppo}

show:
  start: start_answers
  SL-CAI: sl_answers
  RL-CAI: rl_answers
