"""Tensors: models, the prefix tree, the rollout engine, objectives, DeepSpeed and the training stages."""
