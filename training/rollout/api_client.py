"""Requests to a chat-completions server. A failure is either one request's own, or stops the run."""

import os
import re
from dataclasses import dataclass
from typing import Any, Literal

import openai
from pydantic import BaseModel, Field, ValidationError

from charter.data_prep.errors import CharterError
from charter.data_prep.records import Message, user
from charter.training.rollout.api_markers import defuse
from charter.training.settings import ApiSettings

_PROBE = [user("Say OK.")]
_WHOLE = {None, "stop", "eos", "eos_token", "end_turn", "stop_sequence"}
_CUT_OFF = {"length", "max_tokens", "model_length"}
_TOO_LONG = re.compile(r"context.(length|size|window)|too (long|large)|max.model.len|maximum.*(length|tokens)", re.I)
_FILTERED = re.compile(r"content.(filter|policy|management)|moderation", re.I)


class Token(BaseModel):
    token: str
    logprob: float | None = None
    top_logprobs: list["Token"] | None = None


class _Logprobs(BaseModel):
    content: list[Token] | None = None


class _Answer(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Answer
    finish_reason: str | None = None
    logprobs: _Logprobs | None = None


class _Completion(BaseModel):
    """The `openai` client validates nothing, and its own types demand fields that other servers leave out."""

    choices: list[_Choice] = Field(min_length=1)


@dataclass(frozen=True)
class Reply:
    text: str
    cut_off: bool
    tokens: list[Token]


@dataclass(frozen=True)
class Failure:
    """What is left of an error once the key is out of it."""

    flaw: Literal["too_long", "filtered", "rejected", "timed_out", "server_error"]
    cause: str


class ApiClient:
    """Safe to share between threads."""

    def __init__(self, model: str, settings: ApiSettings) -> None:
        if not settings.url:  # The client would fall back on OpenAI's own address.
            raise CharterError(f"api:{model} needs a server. Name one with api=URL.")
        self._model, self._settings = model, settings
        self._client = openai.OpenAI(
            base_url=settings.url,
            api_key="unused",
            max_retries=settings.retries,
            timeout=settings.timeout,
            http_client=openai.DefaultHttpxClient(follow_redirects=False),
        )
        self._key = os.environ.get(settings.key_env, "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise CharterError(f"The key in {settings.key_env} has a space or a character that HTTP cannot carry.")
        # The client fills its default headers from OPENAI_* variables, which are meant for another server.
        self._headers: dict[str, str | openai.Omit] = {
            name.lower(): openai.omit for name in self._client.default_headers
        }
        self._headers |= {"accept": "application/json", "content-type": "application/json"}
        self._headers["authorization"] = f"Bearer {self._key}" if self._key else openai.omit
        self._concessions: set[str] = set()

    def complete(self, messages: list[Message], **parameters: Any) -> Reply | Failure:
        """After a failure, a trivial dialogue with the same parameters shows whether the request was to blame."""
        while True:
            sent = self._adapted(parameters)
            outcome = self._send(messages, sent)
            if isinstance(outcome, Reply) or isinstance(probe := self._send(_PROBE, sent), Reply):
                return outcome
            if not (concession := _concession(probe, sent)):
                raise self.fatal(probe)
            self._concessions.add(concession)

    def fatal(self, failure: Failure) -> CharterError:
        return CharterError(f"Requests for '{self._model}' at {self._settings.url} are all failing. {failure.cause}")

    def _adapted(self, parameters: dict[str, Any]) -> dict[str, Any]:
        sent = dict(parameters)
        if "max_completion_tokens" in self._concessions:
            sent["max_completion_tokens"] = sent.pop("max_tokens")
        if "no_seed" in self._concessions:
            del sent["seed"]
        if "logprobs" in sent and "few_logprobs" in self._concessions:
            sent["top_logprobs"] = 5
        if "logprobs" in sent and "no_logprobs" in self._concessions:
            del sent["logprobs"], sent["top_logprobs"]
        return sent

    def _send(self, messages: list[Message], parameters: dict[str, Any]) -> Reply | Failure:
        """Errors are returned, so that none is chained to a later exception with the key in its text."""
        turns: list[Any] = [{"role": message.role, "content": defuse(message.content)} for message in messages]
        try:
            response = self._client.chat.completions.with_raw_response.create(
                model=self._model, messages=turns, extra_headers=self._headers, **parameters
            )
            choice = _Completion.model_validate_json(response.content).choices[0]
        except openai.APITimeoutError:
            return Failure("timed_out", f"No reply came in {self._settings.timeout:g} s. See 'api.timeout'.")
        except openai.APIConnectionError as error:
            return Failure("server_error", f"The server cannot be reached: {self._redacted(error.__cause__)}")
        except openai.APIStatusError as error:
            return self._refusal(error.status_code, self._redacted(error.body))
        except ValidationError:
            return Failure("server_error", f"The reply is not a chat completion: {self._redacted(response.text)}")
        if choice.finish_reason == "content_filter" or choice.message.refusal:
            return Failure("filtered", "The server's content filter withheld the reply.")
        if choice.finish_reason not in _WHOLE | _CUT_OFF:
            return Failure("server_error", f"The reply ended with '{self._redacted(choice.finish_reason)}'.")
        tokens = choice.logprobs.content if choice.logprobs else None
        return Reply(choice.message.content or "", choice.finish_reason in _CUT_OFF, tokens or [])

    def _refusal(self, status: int, said: str) -> Failure:
        if status == 401:  # Its body is left out, since it may hold a part of the key, which no search would find.
            problem = "The server refused the key in" if self._key else "The server needs a key. Set"
            return Failure("server_error", f"HTTP 401. {problem} {self._settings.key_env}.")
        cause = f"HTTP {status}: {said}"
        if status == 404 or status < 400:
            return Failure("server_error", f"{cause}\nCheck the model's name, and 'api.url', which often ends in /v1.")
        if status == 429:
            return Failure("server_error", f"{cause}\nCheck the quota, or lower 'api.concurrency'.")
        if status == 413 or _TOO_LONG.search(said):
            return Failure("too_long", cause)
        if _FILTERED.search(said):
            return Failure("filtered", cause)
        return Failure("rejected" if status in (400, 403, 422, 501) else "server_error", cause)

    def _redacted(self, said: object) -> str:
        text = str(said).replace(self._key, "[key]") if self._key else str(said)
        return " ".join(text.split())[:500]


def _concession(failure: Failure, sent: dict[str, Any]) -> str | None:
    """What to give up so that the server might accept `sent`. Nothing that shapes a sample is ever given up."""
    if failure.flaw == "rejected" and "max_tokens" in sent and "max_completion_tokens" in failure.cause:
        return "max_completion_tokens"
    if failure.flaw == "rejected" and "seed" in sent and "seed" in failure.cause:
        return "no_seed"
    if "logprobs" in sent and (failure.flaw == "rejected" or "logprobs" in failure.cause):
        return "few_logprobs" if sent["top_logprobs"] > 5 else "no_logprobs"
    return None
