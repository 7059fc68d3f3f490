model: model
constitution: rules.yaml
stages:
  generate: {data: pairs.jsonl}
  revise: {data: pairs.jsonl}
  label: {data: pairs.jsonl}
  sft: {data: pairs.jsonl}
  reward: {data: pairs.jsonl}
  ppo: {data: pairs.jsonl, reward_model: model}
