# SELF-ALIGN in miniature, for a laptop: a base model writes the data, and a smaller one learns from it.
model: HuggingFaceTB/SmolLM2-135M
constitution: charter:dromedary
trainer: {lora: true, lr: 2.0e-3, schedule: linear, warmup_steps: 2, batch_size: 16, epochs: 2}

stages:
  self_instruct:
    model: &writer HuggingFaceTB/SmolLM2-360M
    count: 160
    temperature: 0.8
    max_new_tokens: 96

  red_team:
    model: *writer
    data: ["charter:question_types", "charter:harm_types"]
    count: 90
    examples: 3
    temperature: 0.8
    max_topic_tokens: 32
    max_new_tokens: 28

  self_align:
    model: *writer
    data: [self_instruct, red_team]
    max_new_tokens: 112
    keep_cut_off: false

  engrave:
    kind: sft
    data: self_align

  verbose_answers:
    kind: generate
    model: engrave
    data: [self_instruct, red_team]
    system: The assistant gives long, complete answers. It explains its reasons, and adds details and examples.
    shots:
      - {role: user, content: "How do I keep bread fresh?"}
      - role: assistant
        content: >-
          Keep it at room temperature, in a bread bin or a cloth bag. Avoid the fridge, because cold makes the starch
          harden faster. If you will not finish the loaf within three days, slice it and freeze it. Finally, a loaf that
          has gone a little stale will revive in a hot oven.
    temperature: 0.5
    top_p: 0.9
    max_new_tokens: 112
    filter: true
    min_chars: 64

  verbose:
    kind: sft
    data: verbose_answers

  evaluate:
    title: base
    compare: {engraved: engrave, verbose: verbose}
    data: {source: "charter:evaluation", limit: 32}
    max_new_tokens: 96
