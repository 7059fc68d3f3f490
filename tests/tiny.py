"""Tiny random models and tokenizers, built offline."""

import json

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    GenerationConfig,
    PreTrainedTokenizerFast,
)

CHATML = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
# Like Mistral's: the template writes the BOS, has no generation prompt, and refuses system and repeated turns.
INST = (
    "{{ bos_token }}{% for m in messages %}"
    "{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('roles must alternate') }}{% endif %}"
    "{% if m.role == 'user' %} [INST] {{ m.content }} [/INST]{% else %} {{ m.content }}{{ eos_token }}{% endif %}"
    "{% endfor %}"
)
CORPUS = [
    "system user assistant Human: Assistant: [INST] [/INST] yes no good bad hello world question answer",
    "The better response is (A). The better response is (B). Which response is better? Read this conversation.",
    "the cat sat on the mat, and the dog ran in the sun; one two three four five six seven eight",
] * 4
SPECIALS = ["<s>", "<|end|>", "<|start|>", "<unk>"]
_FAMILY_SETTINGS = {
    "qwen2": {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1},
    "qwen3": {"head_dim": 16},
    "mistral": {"sliding_window": 6},
    "gemma": {"head_dim": 16},
}


def make_tokenizer(template=CHATML, sentencepiece=False, adds_bos=False, size=360):
    """Its padding token is its end token, as in many real models."""
    if sentencepiece:
        backend = Tokenizer(models.BPE(unk_token="<unk>"))
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        backend.decoder = decoders.Metaspace(prepend_scheme="first")
        alphabet = [chr(code) for code in (10, *range(33, 127))]
    else:
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=SPECIALS, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(CORPUS, trainer)
    if adds_bos:
        backend.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, bos_token="<s>", eos_token="<|end|>", pad_token="<|end|>", chat_template=template
    )


def make_model(folder, family="llama", tokenizer=None, seed=0, reward=False, **changes):
    tokenizer = tokenizer or make_tokenizer()
    shape = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "max_position_embeddings": 1024,
        "initializer_range": 0.2,  # Large, so that attention is far from uniform and a wrong mask shows.
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": None,
        "tie_word_embeddings": True,
    }
    if family != "gpt2":
        shape["intermediate_size"] = 48
    if family not in ("gpt2", "gpt_neox"):
        shape["num_key_value_heads"] = 2
    config = AutoConfig.for_model(family, **shape | _FAMILY_SETTINGS.get(family, {}) | changes)
    torch.manual_seed(seed)
    if reward:
        config.num_labels = 1
    (AutoModelForSequenceClassification if reward else AutoModelForCausalLM).from_config(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def end_answers_early(folder, tokens):
    """A random model would hardly ever write its end token, so this many others end an answer too."""
    GenerationConfig(eos_token_id=[1, *range(10, 10 + tokens)]).save_pretrained(folder)


def stock(folder, reward=False, dtype="float32"):
    auto = AutoModelForSequenceClassification if reward else AutoModelForCausalLM
    return auto.from_pretrained(folder, attn_implementation="eager", dtype=dtype).eval()


def stock_logprobs(model, prompt, answer, temperature=1.0):
    logits = model(torch.tensor([[*prompt, *answer]])).logits[0, len(prompt) - 1 : -1]
    return (logits.float() / temperature).log_softmax(-1).gather(1, torch.tensor(list(answer))[:, None])[:, 0]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]
