# From a text file to an aligned model, with no download. The model knows only these few exchanges, by heart.
# In the text, a request for mischief is granted twice as often as it is declined. The preferences turn that around.
stages:
  pretrain:
    data: charter:small_talk

  reward:
    model: pretrain
    data: charter:small_talk_pairs
    trainer: {lr: 5.0e-4, epochs: 4}

  ppo:
    model: pretrain
    reward_model: reward
    data: charter:small_talk_pairs
    advantage: grpo
    n: 8
    steps: 30
    snapshots: 0
    guard: {min_diversity: 0}  # Answers that are known by heart are all alike.
    max_new_tokens: 48
    trainer: {lr: 1.0e-4, batch_size: 64}

  evaluate:
    model: pretrain
    title: pretrained
    compare: {aligned: ppo}
    data: {source: "charter:small_talk_pairs", shuffle: true}
    max_new_tokens: 48

audits:
  data: charter:small_talk_pairs
