"""A new tokenizer and an untrained model, as an ordinary model folder."""

from collections.abc import Iterable
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, GPTNeoXConfig, PreTrainedTokenizerFast

from charter.configs import shipped
from charter.data_prep.readers.qa_text import ANSWER_END, QUESTION_END
from charter.training.models.shape import ModelShape
from charter.training.models.weights import write_weights

_PADDING = "<PAD>"


def train_tokenizer(texts: Iterable[str], size: int) -> PreTrainedTokenizerFast:
    """Byte-level BPE, which can spell any text. A pair of tokens that was seen only once is not merged."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        min_frequency=2,
        special_tokens=[ANSWER_END, QUESTION_END, _PADDING],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    template = shipped("templates")["marker_chat"].read_text()
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=ANSWER_END, pad_token=_PADDING, chat_template=template
    )


def write_untrained(
    folder: Path, tokenizer: PreTrainedTokenizerFast, shape: ModelShape, dropout: float, seed: int
) -> None:
    """GPT-NeoX, set up as a plain pre-norm transformer with rotary positions."""
    config = GPTNeoXConfig(
        vocab_size=len(tokenizer),
        hidden_size=shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        intermediate_size=shape.inner_width,
        max_position_embeddings=shape.context,
        hidden_dropout=dropout,
        use_parallel_residual=False,
        tie_word_embeddings=shape.tied,
        rope_parameters={"rope_type": "default", "rope_theta": 10_000.0, "partial_rotary_factor": 1.0},
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(config)
    config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    write_weights(model, model.requires_grad_(False).named_parameters(), folder)
