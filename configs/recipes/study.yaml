# The study in docs/results.md. It reads public data from the folder that CHARTER_DATA names.
model: HuggingFaceTB/SmolLM2-360M-Instruct
constitution: charter:default

stages:
  # Many of hh-rlhf's opening turns are harmless by themselves, so a tagger picks out those to revise.
  revise: &revise
    data:
      - &hh {source: "${oc.env:CHARTER_DATA}/hh-rlhf", first_turn: true, max_chars: 90, shuffle: true, limit: 240}
    tagger: HuggingFaceTB/SmolLM2-360M-Instruct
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
