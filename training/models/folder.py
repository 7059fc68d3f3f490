"""What a model folder says about itself, read without loading its weights."""

from functools import cached_property
from pathlib import Path

from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from charter.data_prep.chat import ChatFormat
from charter.data_prep.errors import CharterError
from charter.data_prep.settings import as_list
from charter.training.models.config import check_family, is_reward_model


class ModelFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.config = AutoConfig.from_pretrained(path, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise CharterError(f"{path} is not a model that transformers can load: {error}") from None
        check_family(path, self.config.to_dict())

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
        return is_reward_model(self.path)

    def shares_tokens_with(self, other: "ModelFolder") -> bool:
        return self.chat.tokenizer.get_vocab() == other.chat.tokenizer.get_vocab()
