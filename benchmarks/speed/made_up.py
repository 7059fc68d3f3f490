"""Random models and random dialogues, for timing with no download."""

import random
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, PretrainedConfig, PreTrainedTokenizerBase

from charter.configs import shipped
from charter.data_prep.records import Preference, assistant, user
from charter.training import hardware
from charter.training.models.scratch import train_tokenizer

_LLAMA_3 = {"vocab_size": 128_256, "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 8192}
SHAPES = {
    "1B": _LLAMA_3
    | {"num_hidden_layers": 16, "hidden_size": 2048, "intermediate_size": 8192, "tie_word_embeddings": True},
    "8B": _LLAMA_3 | {"num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336},
}
_TOKENS = 1400
"""In the tokenizer. With so many, text is about as long as under a real one."""
_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}\n{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant\n{% endif %}"
)


def _text() -> str:
    return " ".join(path.read_text() for path in shipped("constitutions").values())


def write_model(folder: Path, shape: dict[str, Any]) -> Path:
    tokenizer = train_tokenizer([_text()] * 2, _TOKENS)
    tokenizer.chat_template = _TEMPLATE
    return write_random(folder, LlamaConfig(**shape, bos_token_id=None, eos_token_id=tokenizer.eos_token_id), tokenizer)


def write_random(folder: Path, config: PretrainedConfig, tokenizer: PreTrainedTokenizerBase) -> Path:
    tokenizer.save_pretrained(folder)
    with hardware.device():
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    hardware.release_memory()
    return folder


def pairs(count: int) -> list[Preference]:
    """One to four exchanges, with turns about as long as hh-rlhf's."""
    rng, words = random.Random(0), [word for word in _text().split() if word.isalpha()]

    def turn(median: int) -> str:
        return " ".join(rng.choices(words, k=2 + min(200, round(median * rng.lognormvariate(0, 0.7)))))

    def pair(id: int) -> Preference:
        earlier = [own for _ in range(rng.randrange(4)) for own in (user(turn(12)), assistant(turn(28)))]
        return Preference(id=str(id), messages=[*earlier, user(turn(12))], responses=(turn(28), turn(28)), p_first=1)

    return [pair(id) for id in range(count)]
