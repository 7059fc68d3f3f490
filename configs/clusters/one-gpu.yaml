# One 80 GB GPU. Copy this file and add your account, or pass cluster.account=NAME. docs/cluster.md has every key.
nodes: 1
gpus_per_node: 1
cpus_per_node: 8
memory_gb: 120
time: "12:00:00"
gpu: {memory_gb: 80}
