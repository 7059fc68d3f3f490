# One node of eight 80 GB GPUs. Copy this file and add your account, or pass cluster.account=NAME.
nodes: 1
gpus_per_node: 8
cpus_per_node: 64
memory_gb: 900
time: "24:00:00"
gpu: {memory_gb: 80}
