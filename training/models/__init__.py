"""Stock transformers models: loading them, reading them through a prefix tree, and exporting them."""
