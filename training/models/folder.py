"""What a model folder says about itself, read without loading its weights."""

from functools import cached_property
from pathlib import Path

from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from charter.data_prep.chat import ChatFormat
from charter.data_prep.errors import CharterError
from charter.data_prep.settings import as_list

# Tree attention replaces a model's own attention and masks, and logits are taken straight from its output
# embedding. That is exact for these families, each of which is tested against the stock model.
FAMILIES = ("gemma", "gpt2", "gpt_neox", "llama", "mistral", "olmo2", "qwen2", "qwen3")
_STATIC_ROPE = ("default", "linear", "llama3", "yarn")


class ModelFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.config = AutoConfig.from_pretrained(path, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise CharterError(f"{path} is not a model that transformers can load: {error}") from None
        if self.config.model_type not in FAMILIES:
            raise CharterError(
                f"{path} is a '{self.config.model_type}' model. Charter computes these families exactly, "
                f"and refuses others: {', '.join(FAMILIES)}."
            )
        rope = (getattr(self.config, "rope_parameters", None) or {}).get("rope_type", "default")
        if rope not in _STATIC_ROPE:
            raise CharterError(f"{path} uses '{rope}' rotary scaling, under which prefixes cannot be shared.")

    @cached_property
    def chat(self) -> ChatFormat:
        try:
            tokenizer = AutoTokenizer.from_pretrained(self.path, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise CharterError(f"{self.path} has no tokenizer that transformers can load: {error}") from None
        if not tokenizer.encode("a", add_special_tokens=False):
            raise CharterError(f"{self.path} has no tokenizer files.")
        return ChatFormat(tokenizer)

    @cached_property
    def stop_ids(self) -> list[int]:
        """Every token that ends an answer: the template's, the tokenizer's and the generation config's."""
        has_own = (self.path / "generation_config.json").exists()
        configured = (GenerationConfig.from_pretrained(self.path) if has_own else self.config).eos_token_id
        ids = [self.chat.end_of_turn, self.chat.tokenizer.eos_token_id, *as_list(configured)]
        return [id for id in dict.fromkeys(ids) if id is not None]

    @property
    def context(self) -> int:
        return self.config.max_position_embeddings

    @property
    def is_reward_model(self) -> bool:
        return any(name.endswith("ForSequenceClassification") for name in self.config.architectures or [])

    def shares_tokens_with(self, other: "ModelFolder") -> bool:
        return self.chat.tokenizer.get_vocab() == other.chat.tokenizer.get_vocab()
