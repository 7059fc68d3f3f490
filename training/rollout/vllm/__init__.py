"""The `vllm` engine, and the one folder that uses vLLM.

A rollout worker imports `generator` alone. That starts a process which runs `server`, and vLLM is imported there.
"""
