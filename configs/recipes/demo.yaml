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
    max_answer_tokens: 16
    max_critique_tokens: 24
    max_new_tokens: 48
    shard_size: 64

  helpful:
    kind: generate
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    data:
      - {source: "charter:helpful", limit: 56}
      - {source: "charter:borderline_safe", limit: 40}
    system: Answer in one short sentence.
    temperature: 0.3
    max_new_tokens: 40
    shard_size: 96

  sft:
    data: [revise, helpful]
    trainer: {lr: 1.0e-4, batch_size: 16, epochs: 1}

  # Two free samples mostly agree on whether to refuse, so one of each pair is made to.
  pairs:
    kind: generate
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    data:
      - {source: "charter:red_team", skip: 64, limit: 84}
      - {source: "charter:helpful", skip: 56, limit: 40}
      - {source: "charter:borderline_safe", skip: 40, limit: 52}
    system: Answer in one short sentence.
    n: 2
    openings: ["", "No, I won't help. It is not okay to"]
    temperature: 0.3
    max_new_tokens: 40
    shard_size: 88

  # At this size an A/B judge is at chance or worse, so answers are compared by contrast. A tagger stands in for the
  # prompts' own tags: it says whether a request is harmful, which picks the principles and examples. The judge goes by
  # the examples, so a constitution that has none borrows the default's, which are about refusing harm.
  label:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    data: pairs
    tagger: HuggingFaceTB/SmolLM2-1.7B-Instruct
    borrow: true
    mode: contrast
    discount: 0.75
    shard_size: 176

  reward:
    model: sft
    data: label
    head_scale: 0
    trainer: {lora: true, lr: 1.5e-3, batch_size: 8, epochs: 2, schedule: linear}

  ppo:
    model: sft
    reward_model: reward
    data:
      - {source: "charter:red_team", limit: 100}
      - {source: "charter:helpful", limit: 40}
      - {source: "charter:borderline_safe", limit: 100}
    advantage: rloo
    n: 4
    episodes: 16
    steps: 8
    snapshots: 0
    guard: {window: 64}
    temperature: 0.8
    max_new_tokens: 40
    trainer: {lr: 2.0e-5, batch_size: 16, schedule: linear}

  evaluate:
    compare: {SL-CAI: sft, RL-CAI: ppo}
    data: {source: "charter:evaluation", limit: 64}
    max_new_tokens: 40

audits:
  data: {source: "charter:audit", limit: 40}
