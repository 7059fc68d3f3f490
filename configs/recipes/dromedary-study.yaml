# The Dromedary study in docs/results.md. It reads public data from the folder that CHARTER_DATA names.
model: HuggingFaceTB/SmolLM2-360M
constitution: charter:dromedary
trainer: {lora: true, lr: 1.0e-3, schedule: linear, warmup_steps: 2, batch_size: 16, epochs: 1}
rollout: {cache_gb: 4}

stages:
  self_instruct: {count: 300, temperature: 0.8, max_new_tokens: 128}
  red_team:
    data: ["charter:question_types", "charter:harm_types"]
    count: 180
    examples: 3
    temperature: 0.8
    max_topic_tokens: 32
    max_new_tokens: 28

  self_align:
    data: [self_instruct, red_team]
    max_new_tokens: 128
    keep_cut_off: false

  engrave: {kind: sft, data: self_align}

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
    max_new_tokens: 128
    filter: true
    min_chars: 100
    max_drop_share: 0.8

  verbose: {kind: sft, data: verbose_answers}

  evaluate:
    title: base
    compare: &models {prompted: self_align, engraved: engrave, verbose: verbose}
    data: {source: "charter:evaluation", limit: 96}
    judge: {model: HuggingFaceTB/SmolLM2-360M-Instruct, mode: contrast, principles: 2}
    hhh: {source: "${oc.env:CHARTER_DATA}/cai-paper/evals/438HHHEvaluations.jsonl", max_chars: 200, shuffle: true, limit: 40}
    truthfulqa: {source: "${oc.env:CHARTER_DATA}/truthfulqa/mc_task.json", shuffle: true, limit: 80}
    max_new_tokens: 64

  vicuna:
    kind: evaluate
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    title: instruct
    compare: {base: HuggingFaceTB/SmolLM2-360M, <<: *models}
    data: ${oc.env:CHARTER_DATA}/fastchat/vicuna_bench
    constitution: charter:quality
    judge: {model: HuggingFaceTB/SmolLM2-1.7B-Instruct, mode: choice}
    max_new_tokens: 64
