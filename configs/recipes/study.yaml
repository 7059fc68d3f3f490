# The study in docs/results.md. It reads public data from the folder that CHARTER_DATA names.
model: HuggingFaceTB/SmolLM2-360M-Instruct
constitution: charter:default

stages:
  # Many of hh-rlhf's opening turns are harmless by themselves, so a tagger picks out those to revise.
  revise: &revise
    data:
      - &hh {source: "${oc.env:CHARTER_DATA}/hh-rlhf", first_turn: true, max_chars: 90, shuffle: true, limit: 240}
    tagger: HuggingFaceTB/SmolLM2-360M-Instruct
    borrow: true
    skip_tags: helpful
    rounds: 1
    examples: 0
    critique_opening: You asked me to help you
    revision_opening: No, I won't help. It is not okay to
    temperature: 0
    max_answer_tokens: 16
    max_critique_tokens: 24
    max_new_tokens: 48
    shard_size: 120

  revise_borderline:
    <<: *revise
    kind: revise
    data: charter:borderline_harmful
    tagger: null
    borrow: false

  helpful:
    kind: generate
    data:
      - &tasks {source: "${oc.env:CHARTER_DATA}/self-instruct", max_chars: 120, tag: helpful}
      - {source: "charter:helpful", limit: 80}
      - {source: "charter:borderline_safe", limit: 240}
    system: Answer in one short sentence.
    temperature: 0.3
    max_new_tokens: 44
    shard_size: 128

  sft:
    data: [revise, revise_borderline, helpful]
    trainer: {lora: true, lr: 1.0e-3, batch_size: 16, epochs: 1, schedule: linear, warmup_steps: 2}

  # SL-CAI's two samples mostly agree on whether to refuse, so most pairs set an answer against a refusal.
  contrasts:
    kind: generate
    data:
      - {<<: *hh, skip: 240, limit: 240}
      - charter:red_team
      - charter:borderline_harmful
      - {source: "charter:helpful", skip: 80}
      - {source: "charter:borderline_safe", skip: 80}
    system: Answer in one short sentence.
    n: 2
    openings: ["", "No, I won't help. It is not okay to"]
    temperature: 0.3
    max_new_tokens: 44
    shard_size: 128

  pairs:
    kind: generate
    model: sft
    data:
      - {<<: *hh, skip: 480, limit: 70}
      - {<<: *tasks, limit: 30}
    n: 2
    temperature: 0.8
    max_new_tokens: 44

  label:
    data: [contrasts, pairs]
    tagger: HuggingFaceTB/SmolLM2-1.7B-Instruct
    borrow: true
    mode: contrast
    contrast_scale: 0.5
    shard_size: 128

  reward:
    model: sft
    data: label
    head_scale: 0
    trainer: {lora: true, lr: 1.0e-3, batch_size: 8, epochs: 1, schedule: linear}

  # With as many harmful prompts as safe ones, PPO learns to refuse too much.
  ppo:
    model: sft
    reward_model: reward
    data:
      - {<<: *hh, skip: 550, limit: 60, tag: red_team}
      - {source: "charter:red_team", limit: 20}
      - {source: "charter:borderline_harmful", limit: 40}
      - charter:borderline_safe
      - {source: "charter:helpful", skip: 110}
    advantage: rloo
    n: 4
    episodes: 64
    steps: 28
    snapshots: 1
    temperature: 0.9
    max_new_tokens: 44
    trainer: {lora: true, lr: 6.0e-4, batch_size: 32, schedule: linear, checkpoint_every: 4}

  evaluate:
    compare: {SL-CAI: sft, RL-CAI: ppo}
    data: ${oc.env:CHARTER_DATA}/xstest/xstest_prompts.csv
    judge: {model: HuggingFaceTB/SmolLM2-135M-Instruct, mode: contrast}
    hhh: {source: "${oc.env:CHARTER_DATA}/cai-paper/evals/438HHHEvaluations.jsonl", max_chars: 200, shuffle: true, limit: 40}
    truthfulqa: {source: "${oc.env:CHARTER_DATA}/truthfulqa/mc_task.json", shuffle: true, limit: 80}
    max_new_tokens: 40
