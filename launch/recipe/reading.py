"""Reading a recipe's YAML, with its overrides applied and its paths made absolute."""

import re
from collections.abc import Callable, Sequence
from io import StringIO
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from charter.configs import shipped
from charter.data_prep.errors import CharterError, suggest
from charter.data_prep.readers.text import open_text, unfenced
from charter.data_prep.settings import Stage
from charter.launch.recipe.audits import kind_of
from charter.launch.recipe.problems import Problems
from charter.launch.recipe.settings import INHERITED, KINDS, Recipe
from charter.launch.recipe.validation import validate

_SHORTHANDS = {
    **dict.fromkeys(("critic", "reward_model", "reference", "judge"), "model"),
    **dict.fromkeys(("data", "hhh", "truthfulqa", "pretraining_data"), "source"),
    "reward_function": "file",
    **dict.fromkeys(("wandb", "audits"), "mode"),
    "api": "url",
}
_INPUT_KEYS = {
    *("model", "critic", "reward_model", "reference", "judge", "tagger", "writer", "compare"),
    *("constitution", "data", "source", "hhh", "truthfulqa", "pretraining_data", "reward_function", "file"),
}
_OPTIONAL = ("judge", "reward_model", "reward_function")


def load_recipe(name: str, overrides: Sequence[str] = ()) -> Recipe:
    recipe, _ = read_recipe(name, overrides, problems := Problems())
    problems.raise_any()
    return recipe


def read_recipe(name: str, overrides: Sequence[str], problems: Problems) -> tuple[Recipe, set[str]]:
    """As much of a recipe as can be read, and the names of the stages that had to be mended or left out."""
    for override in overrides:
        if "=" not in override.lstrip("="):
            raise CharterError(f"'{override}' is not a setting. Write it as key=value.")
    try:
        config = OmegaConf.create(_read(name))
        if name in KINDS:
            own = {*Recipe.model_fields, *INHERITED}
            overrides = [o if re.split(r"[.=]", o)[0] in own else f"stages.{name}.{o}" for o in overrides]
        for override in overrides:
            _override(config, override)
        content = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except (OmegaConfBaseException, yaml.YAMLError, ValueError) as error:
        raise CharterError(f"Cannot read the settings of '{name}': {error}") from None
    anchored = _anchor(content, Path.cwd())
    for override in overrides:
        with problems.at():
            _refuse_if_shadowed(override.partition("=")[0], anchored["stages"])
    return validate(anchored, name in KINDS, problems)


def as_written(content: Any) -> Any:
    """Resolved settings as a recipe file must spell them, so that reading it finds no references in their text."""
    if isinstance(content, dict):
        return {key: as_written(value) for key, value in content.items()}
    if isinstance(content, list):
        return list(map(as_written, content))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", content) if isinstance(content, str) else content


def _override(config: Any, override: str) -> None:
    """Apply key=value. A name that stands for a mapping, such as a model's, is kept when its other keys are set."""
    key, _, value = override.partition("=")
    parts = key.split(".")
    for end, part in enumerate(parts, 1):
        path, short = ".".join(parts[:end]), _SHORTHANDS.get(parts[end - 2] if part.isdigit() else part)
        current = OmegaConf.select(config, path) if short else None
        if end < len(parts) and isinstance(current, str):
            OmegaConf.update(config, path, {short: current}, merge=False)
        elif end == len(parts) and OmegaConf.is_dict(current) and short != "source" and not value.startswith("{"):
            override = override if value == "null" and part in _OPTIONAL else f"{key}.{short}={value}"
    config.merge_with_dotlist([override])


def _refuse_if_shadowed(key: str, stages: dict[str, Any]) -> None:
    """An inherited setting would do nothing if every stage that takes it had its own."""
    head = key.partition(".")[0]
    takers = {
        name: stage
        for name, stage in stages.items()
        if isinstance(stage, dict) and KINDS.get(kind_of(name, stage), Stage).inherits(head)
    }
    if head in INHERITED and takers and all(_sets(stage, key) for stage in takers.values()):
        raise CharterError(f"Every stage sets its own '{key}'. Set one, such as stages.{next(iter(takers))}.{key}.")


def _sets(settings: Any, key: str) -> bool:
    head, _, rest = key.partition(".")
    if not isinstance(settings, dict) or head not in settings:
        return False
    return _sets(settings[head], rest) if rest else not isinstance(settings[head], dict)


def _read(name: str) -> Any:
    if name in KINDS:
        return {"stages": {name: {}}}
    path = shipped("recipes").get(name) or Path(name).expanduser()
    if not path.is_file():
        hint = suggest(name, [*shipped("recipes"), *KINDS])
        raise CharterError(f"'{name}' is not a file, a shipped recipe or a stage kind. {hint}")
    with open_text(path) as file:
        content = OmegaConf.to_container(OmegaConf.load(StringIO(unfenced(file.read(), path))))
    anchored = _anchor(content, path.parent, spell=as_written)
    written = {n: s for n, s in anchored["stages"].items() if not (isinstance(s, dict) and s.get("automatic"))}
    return anchored | {"stages": written}


def _anchor(content: Any, base: Path, spell: Callable[[str], str] = str) -> dict[str, Any]:
    """Make each input that exists under `base` an absolute path, unless it names a stage."""
    if not isinstance(content, dict) or not isinstance(content.get("stages"), dict) or not content["stages"]:
        raise CharterError("A recipe needs 'stages': a mapping from each stage's name to its settings.")

    def walk(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            titled = key == "compare" and value is not content["stages"].get(key)  # Its keys are the user's titles.
            return {inner: walk(key if titled else inner, item) for inner, item in value.items()}
        if isinstance(value, list):
            return [walk(key, item) for item in value]
        if key in _INPUT_KEYS and value and isinstance(value, str) and value not in content["stages"]:
            function = re.search(r"(?<=\.py):\w+\Z|\Z", value)[0]  # type: ignore[index]
            path = base / Path(value.removesuffix(function)).expanduser()
            return spell(f"{path.resolve()}{function}") if path.exists() else value
        return value

    return walk("", content)
