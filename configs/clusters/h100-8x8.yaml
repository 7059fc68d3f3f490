# Eight nodes of eight 80 GB H100s. Copy this file and add your account, or pass cluster.account=NAME.
nodes: 8
gpus_per_node: 8
cpus_per_node: 96
memory_gb: 1800
time: "24:00:00"
save_minutes: 30
gpu: {memory_gb: 80, tflops: 989, memory_gb_per_second: 3350}
network_gb_per_second: 200
# A 65B model does not fit on one GPU, and this engine splits it over several.
rollout: {engine: vllm}
