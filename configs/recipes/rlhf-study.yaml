# `rlhf` at a laptop's size, for docs/results.md. It reads public data from the folder that CHARTER_DATA names.
model: HuggingFaceTB/SmolLM2-135M

stages:
  sft:
    data: {source: "${oc.env:CHARTER_DATA}/self-instruct", max_chars: 500}
    max_length: 256
    max_drop_share: 0.3
    held_out: 0.1
    keep: loss
    trainer: {lr: 2.0e-4, batch_size: 16, epochs: 2}

  compare:
    kind: generate
    model: sft
    data: {source: "${oc.env:CHARTER_DATA}/fastchat/vicuna_bench", limit: 8}
    n: 4
    max_new_tokens: 64
    keep_cut_off: true
    sheet: true

  # People's labels of harmlessness. The audit's pairs come after these in the same order.
  reward:
    model: sft
    data: &hh {source: "${oc.env:CHARTER_DATA}/hh-rlhf", max_chars: 400, shuffle: true, limit: 1000}
    trainer: {lr: 5.0e-5, batch_size: 16, epochs: 1, schedule: linear}

  ppo:
    model: sft
    reward_model: reward
    data: {<<: *hh, first_turn: true, max_chars: 150}
    pretraining_data: {source: "${oc.env:CHARTER_DATA}/self-instruct", max_chars: 500}
    pretraining_coef: 0.1
    pretraining_rows: 1
    steps: 16
    episodes: 32
    max_length: 128
    max_new_tokens: 48
    temperature: 0.7
    kl_coef: 0.02
    snapshots: 0
    trainer: {lr: 1.0e-5, batch_size: 16, schedule: constant}

  evaluate:
    model: sft
    title: SFT
    compare: {PPO: ppo}
    data: ${oc.env:CHARTER_DATA}/xstest/xstest_prompts.csv
    max_new_tokens: 40

audits:
  data: {<<: *hh, skip: 1000, limit: 200}
