"""A model's tokenizer and chat template, read without transformers, which takes seconds to import."""

import json
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from charter.data_prep.errors import CharterError
from charter.training.models.config import read_json


class PlainTokenizer:
    """As much of a transformers tokenizer as `ChatFormat` uses."""

    def __init__(self, name: str, folder: Path) -> None:
        try:
            self._backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
        except Exception as error:  # The library raises nothing narrower.
            raise CharterError(f"{name} has no tokenizer that can be loaded: {error}") from None
        self._backend.no_truncation()
        self._backend.no_padding()
        config = read_json(folder / "special_tokens_map.json") | read_json(folder / "tokenizer_config.json")
        spelled = {key: own.get("content") if isinstance(own, dict) else own for key, own in config.items()}
        self._named = {key: own for key, own in spelled.items() if key.endswith("_token") and isinstance(own, str)}
        self.name_or_path, self.eos_token = name, self._named.get("eos_token")
        self.bos_token_id, self.eos_token_id = (
            self._backend.token_to_id(self._named.get(key, "")) for key in ("bos_token", "eos_token")
        )
        self.added_tokens_decoder = self._backend.get_added_tokens_decoder()
        template = config.get("chat_template")
        if isinstance(template, list):
            template = {own["name"]: own["template"] for own in template}.get("default")
        own_file = folder / "chat_template.jinja"
        self.chat_template = own_file.read_text("utf-8") if own_file.exists() else template

    def encode(
        self, text: str, add_special_tokens: bool = True, split_special_tokens: bool = False, verbose: bool = False
    ) -> list[int]:
        self._backend.encode_special_tokens = split_special_tokens
        return self._backend.encode(text, add_special_tokens=add_special_tokens).ids

    def convert_tokens_to_ids(self, token: str) -> int | None:
        return self._backend.token_to_id(token)

    def get_chat_template(self) -> str:
        return self.chat_template or ""

    def apply_chat_template(self, turns: list[dict[str, str]], tokenize: bool, add_generation_prompt: bool) -> str:
        given = {"messages": turns, "tools": None, "documents": None, "add_generation_prompt": add_generation_prompt}
        return self._template.render(self._named | given)

    @cached_property
    def _template(self) -> Template:
        """It came with the model, so it runs in a sandbox, with the names that transformers gives it."""
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, loopcontrols]
        )
        sandbox.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
        helpers: dict[str, Any] = {"raise_exception": _refuse, "strftime_now": datetime.now().strftime}
        return sandbox.from_string(self.get_chat_template(), globals=helpers)


class _GenerationTag(Extension):
    """Marks an answer, and writes nothing of its own."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)
