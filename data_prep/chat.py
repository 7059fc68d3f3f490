"""Messages to token ids: the one rendering that training, sampling and scoring share."""

import re
import secrets
from collections.abc import Sequence
from functools import partial
from itertools import chain, compress, count
from operator import ne
from typing import TYPE_CHECKING

from jinja2 import TemplateError

from charter.configs import shipped
from charter.data_prep.errors import CharterError
from charter.data_prep.long_texts import encode_in_parts
from charter.data_prep.records import Message, assistant, system, user

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Stands for a special token or a marker in someone's text while the template is applied. Nobody can guess it.
_NONCE = secrets.token_hex(8)
_ESCAPED = re.compile(rf"{_NONCE}(\d+)x")
# Thoughts would be judged and trained on as part of the answer. Exports keep this line, so they match their training.
_NO_THINKING = "{%- set enable_thinking = false %}"
_BRACKETED = re.compile(r"<+[^\s<>]+>+|\[[^\s\[\]]+\]")
_PROBE = [system("RULES"), user("QUESTION"), assistant("ANSWER"), user("NEXT")]


def shared_length(first: Sequence[object], *others: Sequence[object]) -> int:
    """The length of the prefix that all the sequences have in common."""
    differences = (next(compress(count(), map(ne, first, other)), len(other)) for other in others)
    return min([len(first), *differences])


def _any_of(specials: Sequence[str], markers: Sequence[str] = ()) -> re.Pattern[str]:
    """A marker that starts with a line break is sought at the start of a line."""
    patterns = ("^" * marker.startswith("\n") + re.escape(marker.lstrip("\n")) for marker in markers)
    return re.compile("|".join([*map(re.escape, specials), *patterns]) or "(?!)", re.MULTILINE)


class ChatFormat:
    """A tokenizer's chat template, or a plain Human/Assistant one for a base model.

    Special tokens come from the template alone: one that is spelled out in a message is encoded as ordinary text.
    So do the markers that are plain text, such as `[INST]`: one in a message is encoded a character at a time.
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
        self._special = _any_of(self._specials)
        self._reserved = list(self._specials)
        self._in_messages = self._in_answers = self._special
        self._has_system_role = self._keeps_system_text()
        try:
            self._learn_turn_ends()
            self._learn_markers()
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
        return [*start, *self._encode(self._escape(text, self._special)), self.end_of_turn if end is None else end]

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

    def _learn_markers(self) -> None:
        """Find the plain text with which the template sets turns apart. A bare word, such as "user", is no marker."""
        rendered = self._apply(_PROBE[not self._has_system_role :], to_answer=True)
        head, *gaps = re.split("|".join(message.content for message in _PROBE), rendered)
        markers = _BRACKETED.findall(self._special.sub(" ", " ".join([head, *gaps])))
        # The head may have a default system text, so labels such as "### Response:" are looked for between turns.
        for piece in (piece for gap in gaps for piece in self._special.split(_BRACKETED.sub(" ", gap))):
            for before, label in re.findall(r"(\n?) *(\S(?:.*\S)?)", piece):
                if re.search(r"\w", label) and re.search(r"[^\w\s]", label):
                    markers.append(before + label)
        markers = sorted(set(markers), key=lambda marker: (-len(marker), marker))
        unguarded = [m for m in markers if f"A{m}Z" in self._apply([user(f"A{m}Z")], to_answer=True)]
        self._reserved += [marker.lstrip("\n") for marker in markers]
        self._in_messages = _any_of(self._specials, unguarded)  # A template may defuse some by itself.
        self._in_answers = _any_of(self._specials, markers)

    def _open(self, text: str) -> str:
        return self._gap + self._escape(text, self._in_answers) if text else ""

    def _render(self, messages: Sequence[Message], to_answer: bool) -> str:
        if not self._has_system_role and messages[0].role == "system":
            folded = 2 if messages[1].role == "user" else 1
            messages = [user("\n\n".join(message.content for message in messages[:folded])), *messages[folded:]]
        return self._apply(messages, to_answer)

    def _apply(self, messages: Sequence[Message], to_answer: bool) -> str:
        turns = [{"role": m.role, "content": self._escape(m.content, self._in_messages)} for m in messages]
        return self.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=to_answer)

    def _escape(self, text: str, reserved: re.Pattern[str]) -> str:
        return reserved.sub(lambda found: f"{_NONCE}{self._reserved.index(found[0])}x", text)

    def _encode(self, text: str, continues: bool = False) -> list[int]:
        tokens: list[int] = []
        for index, piece in enumerate(_ESCAPED.split(text)):
            if index % 2 == 0:
                tokens += self._encode_piece(piece, False, continues or index > 0)
            elif int(piece) < len(self._specials):
                tokens += self._encode_piece(self._specials[int(piece)], True, True)
            else:
                tokens += self._spell(self._reserved[int(piece)])
        return tokens

    def _spell(self, marker: str) -> list[int]:
        """Other tokens than the template's for the same text. If there are none, a space breaks the marker."""
        first, *rest = (self._encode_piece(character, True, True) for character in marker)
        spelled = [*first, *chain(*rest)]
        if spelled != self._encode_piece(marker, False, True):
            return spelled
        return [*first, *self._encode_piece(" ", True, True), *chain(*rest)]

    def _encode_piece(self, text: str, quoted: bool, continues: bool) -> list[int]:
        encode = partial(self.tokenizer.encode, add_special_tokens=False, split_special_tokens=quoted, verbose=False)
        if continues:  # SentencePiece starts every text with a space. A line break in front takes it instead.
            lead, whole = encode("\n"), encode("\n" + text)
            if whole[: len(lead)] == lead:
                return whole[len(lead) :]
        return encode(text) if quoted else encode_in_parts(self.tokenizer, self._special, text)
