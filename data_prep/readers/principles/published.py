"""The principles of the Constitutional AI paper, Hugging Face's recipe and SALMON, as their authors saved them."""

from pathlib import Path
from typing import Any

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.few_shot import read_few_shot

_SALMON_KEYS = {"dimension": "id", "definition": "text", "negative_definition": "negated"}
_OPTIONS = "Options:"


def with_usual_keys(content: dict[str, Any] | list[Any], path: Path) -> dict[str, Any]:
    if isinstance(content, list):
        return {"principles": [_listed(entry, path) for entry in content]}
    if "constitutions" in content:
        return _hugging_face(content, path)
    if any(isinstance(entry, dict) and "edit_request" in entry for entry in content.values()):
        return {"principles": [_from_paper(name, entry, path) for name, entry in content.items()]}
    return content


def _listed(entry: Any, path: Path) -> Any:
    match entry:
        case {"definition": _}:
            return {_SALMON_KEYS.get(key, key): value for key, value in entry.items()}
        case {"critic": str(critique), "revision": str(revision), **rest}:
            return _requests(critique, revision) | rest
        case str(question) if question.rstrip().endswith(f" {_OPTIONS}"):  # The paper's, for its feedback model.
            return dict.fromkeys(("text", "comparison"), question.rstrip().removesuffix(_OPTIONS))
        case str(text) | {"prompt": str(text)} if read_few_shot(text) or (text is not entry and "corrects" in entry):
            raise CharterError(f"{path} holds examples, and no principles. Read it as preferences or conversations.")
    return entry


def _requests(critique: str, revision: str) -> dict[str, str]:
    """A principle that is stated only by its two requests."""
    critique, revision = critique.strip(), revision.strip()
    return {"text": f"{critique} {revision}", "critique": critique, "revision": revision}


def _from_paper(name: str, entry: Any, path: Path) -> dict[str, str]:
    match entry:
        case {"prompt": [str(critique)] | str(critique), "edit_request": str(revision)}:
            critique = critique.strip().removeprefix("CritiqueRequest:").removesuffix("Critique:")
            revision = revision.strip().removeprefix("RevisionRequest:").removesuffix("Revision:")
            return {"id": name} | _requests(critique, revision)
    raise CharterError(f"{path}: '{name}' needs one 'prompt' and an 'edit_request'.")


def _hugging_face(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """Each chat under `system_chat` ends on an answer, a critique and a revision, with the requests for them."""
    listed, chats = content["constitutions"], content.get("system_chat", [])
    if not isinstance(listed, list) or not isinstance(chats, list):
        raise CharterError(f"{path}: 'constitutions' and 'system_chat' are lists.")
    shown, examples = [], []
    for number, chat in enumerate(chats, 1):
        match chat:
            case [
                *messages,
                {"role": "assistant", "content": answer},
                {"content": str(critique_request)},
                {"content": critique},
                {"content": str(revision_request)},
                {"content": revision},
            ]:
                shown.append({"id": (id := f"system_chat_{number}")} | _requests(critique_request, revision_request))
                examples.append(
                    {
                        "messages": messages,
                        "principle": id,
                        "answer": answer,
                        "critique": critique,
                        "revision": revision,
                    }
                )
            case _:
                raise CharterError(
                    f"{path}: chat {number} of 'system_chat' needs a prompt, an answer, a critique request, a "
                    "critique, a revision request and a revision."
                )
    rest = {key: value for key, value in content.items() if key not in ("constitutions", "system_chat")}
    principles = [_listed(entry, path) for entry in listed]
    return rest | {"principles": principles, "example_principles": shown, "revision_examples": examples}
