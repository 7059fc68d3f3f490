"""Messages to token ids: the one rendering that training, sampling and scoring share."""

import re
import secrets
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING

from jinja2 import TemplateError

from charter.configs import shipped
from charter.data_prep.errors import CharterError
from charter.data_prep.records import Message, assistant, system, user

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Stands for a special token in someone's text while the template is applied. Nobody can guess it.
_NONCE = secrets.token_hex(8)
_ESCAPED = re.compile(rf"{_NONCE}(\d+)x")
# Thoughts would be judged and trained on as part of the answer. Exports keep this line, so they match their training.
_NO_THINKING = "{%- set enable_thinking = false %}"


def shared_length(*sequences: Sequence[Hashable]) -> int:
    """The length of the prefix that all the sequences have in common."""
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, zip(*sequences, strict=False)))


class ChatFormat:
    """A tokenizer's chat template, or a plain Human/Assistant one for a base model.

    Special tokens come from the template alone: one that is spelled out in a message is encoded as ordinary text.
    Rendering raises `jinja2.TemplateError` for a dialogue that the template refuses.
    """

    def __init__(self, tokenizer: "PreTrainedTokenizerBase") -> None:
        self.tokenizer = tokenizer
        if not tokenizer.chat_template:
            adds_bos = tokenizer.encode("a")[0] == tokenizer.bos_token_id
            tokenizer.chat_template = "{{ bos_token }}" * adds_bos + shipped("templates")["plain_chat"].read_text()
        elif "enable_thinking" in (template := tokenizer.get_chat_template()) and _NO_THINKING not in template:
            tokenizer.chat_template = _NO_THINKING + template
        specials = (token.content for token in tokenizer.added_tokens_decoder.values() if token.special)
        self._specials = sorted(specials, key=len, reverse=True)
        self._special = re.compile("|".join(map(re.escape, self._specials)) or "(?!)")
        self._has_system_role = self._keeps_system_text()
        try:
            self._learn_turn_ends()
        except TemplateError as error:
            raise CharterError(
                f"The chat template of {tokenizer.name_or_path} fails on a plain dialogue: {error}"
            ) from None

    def prompt(self, messages: Sequence[Message], opening: str = "") -> list[int]:
        """The tokens after which the assistant writes, or goes on from `opening`."""
        return self._encode(self._render(messages, to_answer=True) + self._open(opening))

    def exchange(self, messages: Sequence[Message], answer: str, ends: bool = True) -> tuple[list[int], list[int]]:
        """The prompt's tokens, and the tokens that give `answer` after them and, if it `ends`, end the turn."""
        before, after = self._render(messages, to_answer=True), self._open(answer) + self._closing * ends
        prompt, whole = self._encode(before), self._encode(before + after)
        # Where the two merge into one token, the prompt wins: it is what the model will be given.
        tokens = whole[len(prompt) :] if whole[: len(prompt)] == prompt else self._encode(after, continues=True)
        return prompt, tokens + [self.end_of_turn] * ends

    def options(
        self, messages: Sequence[Message], opening: str, options: Sequence[str]
    ) -> tuple[list[int], list[list[int]]]:
        """A shared context and each option's tokens after it, tokenised together as the model would write them."""
        before = self._render(messages, to_answer=True)
        context = self._encode(before + self._open(opening))
        wholes = [self._encode(before + self._open(opening + option)) for option in options]
        shared = shared_length(context, *(whole[:-1] for whole in wholes))
        return context[:shared], [whole[shared:] for whole in wholes]

    def transcript(self, messages: Sequence[Message]) -> list[int]:
        """A finished conversation, as a reward model reads it."""
        return self._encode(self._render(messages, to_answer=False))

    def document(self, text: str) -> list[int]:
        """Running text, between whatever tokens start and end a text for this tokenizer."""
        first, end = self.tokenizer.encode("a")[0], self.tokenizer.eos_token_id
        start = [first] if first == self.tokenizer.bos_token_id else []
        return [*start, *self._encode(self._escape(text)), self.end_of_turn if end is None else end]

    def decode(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(list(tokens), skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def _keeps_system_text(self) -> bool:
        try:
            return "RULES" in self._apply([system("RULES"), user("QUESTION")], to_answer=True)
        except TemplateError:
            return False

    def _learn_turn_ends(self) -> None:
        """Find what the template puts around an answer by rendering one, since few templates mark it."""
        turn = [user("QUESTION"), assistant("ANSWER")]
        asked = self._apply(turn[:1], to_answer=True)
        before, _, after = self._apply(turn, to_answer=False).partition("ANSWER")
        self._gap = before[len(asked) :] if before.startswith(asked) else ""
        end = self._special.search(after)
        if not end and self.tokenizer.eos_token is None:
            raise CharterError(f"{self.tokenizer.name_or_path} has no token that can end an answer.")
        self._closing = after[: end.start()] if end else ""
        self.end_of_turn: int = self.tokenizer.convert_tokens_to_ids(end[0] if end else self.tokenizer.eos_token)

        between = self._apply([*turn, user("NEXT")], to_answer=True).partition("ANSWER")[2].partition("NEXT")[0]
        self.stop_text = "" if self._special.search(between) else between.rstrip()
        """What opens the next user turn, if that is plain text. A model that writes it has ended its answer."""

    def _open(self, text: str) -> str:
        return self._gap + self._escape(text) if text else ""

    def _render(self, messages: Sequence[Message], to_answer: bool) -> str:
        if not self._has_system_role and messages[0].role == "system":
            folded = 2 if messages[1].role == "user" else 1
            messages = [user("\n\n".join(message.content for message in messages[:folded])), *messages[folded:]]
        return self._apply(messages, to_answer)

    def _apply(self, messages: Sequence[Message], to_answer: bool) -> str:
        turns = [{"role": message.role, "content": self._escape(message.content)} for message in messages]
        return self.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=to_answer)

    def _escape(self, text: str) -> str:
        return self._special.sub(lambda found: f"{_NONCE}{self._specials.index(found[0])}x", text)

    def _encode(self, text: str, continues: bool = False) -> list[int]:
        tokens: list[int] = []
        for index, piece in enumerate(_ESCAPED.split(text)):
            quoted = index % 2 == 1
            tokens += self._encode_piece(
                self._specials[int(piece)] if quoted else piece, quoted, continues or index > 0
            )
        return tokens

    def _encode_piece(self, text: str, quoted: bool, continues: bool) -> list[int]:
        encode = partial(self.tokenizer.encode, add_special_tokens=False, split_special_tokens=quoted, verbose=False)
        if continues:  # SentencePiece starts every text with a space. A line break in front takes it instead.
            lead, whole = encode("\n"), encode("\n" + text)
            if whole[: len(lead)] == lead:
                return whole[len(lead) :]
        return encode(text)
