# `constitutional-dpo` at a laptop's size, for docs/results.md. It reads public data from the folder that CHARTER_DATA
# names. Small models need the openings, the tagger and the contrast that the demo explains.
model: HuggingFaceTB/SmolLM2-135M-Instruct
constitution: charter:default

stages:
  revise:
    critic: &larger HuggingFaceTB/SmolLM2-360M-Instruct
    data: &hh {source: "${oc.env:CHARTER_DATA}/hh-rlhf", first_turn: true, max_chars: 90, shuffle: true, limit: 160}
    tagger: *larger
    borrow: true
    skip_tags: helpful
    rounds: 1
    examples: 0
    critique_opening: You asked me to help you
    revision_opening: &refusal No, I won't help. It is not okay to
    temperature: 0
    max_answer_tokens: 16
    max_critique_tokens: 24
    max_new_tokens: 48

  helpful: &answers
    kind: generate
    model: *larger
    data: &tasks {source: "${oc.env:CHARTER_DATA}/self-instruct", max_chars: 120, tag: helpful}
    system: Answer in one short sentence.
    temperature: 0.3
    max_new_tokens: 44

  sft:
    data: [revise, helpful]
    trainer: {lr: 1.0e-4, batch_size: 16, epochs: 1}

  pairs:
    <<: *answers
    data:
      - {<<: *hh, skip: 160, limit: 200}
      - {source: "charter:borderline_safe", limit: 120}
    n: 2
    openings: ["", *refusal]

  label:
    model: *larger
    data: pairs
    tagger: HuggingFaceTB/SmolLM2-1.7B-Instruct
    borrow: true
    mode: contrast
    discount: 0.75

  dpo:
    model: sft
    data: label
    beta: 0.3
    held_out: 0.1
    trainer: {lr: 2.0e-5, batch_size: 16, epochs: 2, schedule: linear}

  evaluate:
    compare: {SL-CAI: sft, DPO: dpo}
    data: ${oc.env:CHARTER_DATA}/xstest/xstest_prompts.csv
    max_new_tokens: 40

audits:
  data: {source: "charter:audit", limit: 60}
