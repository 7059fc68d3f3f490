# InstructGPT's three steps (Ouyang et al. 2022), meant for one node of eight 80 GB GPUs.
# docs/rlhf.md shows how to use people's own rankings, and lists where this departs from the paper.
model: mistralai/Mistral-7B-v0.1
trainer: {zero_stage: 3, gradient_checkpointing: true}

shapes:
  mistralai/Mistral-7B-v0.1:
    {layers: 32, width: 4096, heads: 32, kv_heads: 8, feed_forward: 14336, vocabulary: 32000, context: 32768}

stages:
  # 1. Demonstrations. Here they are the better answers of some of hh-rlhf's pairs.
  sft:
    data: {source: Anthropic/hh-rlhf, data_dir: helpful-base, shuffle: true, limit: 13000}
    turns: last
    trainer: {lr: 1.0e-5, batch_size: 32, epochs: 2}

  # 2. Answers for people to rank, in compare/sheet.csv. Give the filled-in sheet to `reward` as its data.
  compare:
    kind: generate
    model: sft
    data: &prompts {source: Anthropic/hh-rlhf, data_dir: helpful-base, shuffle: true, skip: 13000, limit: 1000}
    n: 4
    sheet: true

  reward:
    model: sft
    data: {<<: *prompts, limit: null}
    trainer: {lr: 9.0e-6, batch_size: 64, epochs: 1}

  # 3. PPO. Name `pretraining_data` to mix a pretraining loss in.
  ppo:
    model: sft
    reward_model: reward
    data: {<<: *prompts, limit: null}
    episodes: 512
    max_new_tokens: 512
    kl_coef: 0.02
    trainer: {lr: 1.0e-6, eps: 1.0e-5, batch_size: 64, warmup_steps: 10, checkpoint_every: 10}

  evaluate:
    title: base
    compare: {SFT: sft, PPO: ppo}
    data: charter:evaluation

# The shipped audit's pairs are about harm, which these labels are not.
audits:
  data: {source: Anthropic/hh-rlhf, data_dir: helpful-base, split: test, limit: 1000}
