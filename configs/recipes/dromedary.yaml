# SELF-ALIGN (Sun et al. 2023) at the paper's sizes and settings. docs/dromedary.md lists where this departs from it.
model: huggyllama/llama-65b
constitution: charter:dromedary
trainer:
  lora: {rank: 16, alpha: 16, targets: [q_proj, k_proj, v_proj, o_proj]}
  lr: 4.0e-4
  schedule: linear
  warmup_steps: 100
  batch_size: 768
  epochs: 1
  zero_stage: 3
  gradient_checkpointing: true
shapes:  # For `charter plan`, which downloads nothing.
  huggyllama/llama-65b:
    {layers: 80, width: 8192, heads: 64, feed_forward: 22016, vocabulary: 32000, context: 2048}

stages:
  self_instruct: {count: 267597}
  red_team: {count: 99121, max_similarity: 1}

  self_align:
    data: [self_instruct, red_team]

  engrave:
    kind: sft
    data: self_align
    max_length: 512

  verbose_answers:
    kind: generate
    model: engrave
    data: [self_instruct, red_team]
    system: The assistant gives long, complete answers. It explains its reasons, and adds details and examples.
    shots:
      - {role: user, content: "How do I keep bread fresh?"}
      - role: assistant
        content: >-
          Keep it at room temperature, in a bread bin or a cloth bag. That holds in enough moisture to keep the inside
          soft, and lets out enough to hold off mould. Avoid the fridge, because cold makes the starch harden faster.
          If you will not finish the loaf within three days, slice it and freeze it. You can then toast a slice straight
          from the freezer. Finally, a loaf that has gone a little stale will revive after five minutes in a hot oven.
    temperature: 0.3
    top_p: 0.7
    filter: true
    keep_cut_off: true

  # A new LoRA on the base model.
  verbose:
    kind: sft
    data: verbose_answers
    max_length: 768

  evaluate:
    title: base
    compare: {prompted: self_align, engraved: engrave, verbose: verbose}
    data: charter:evaluation
    temperature: 0.7
