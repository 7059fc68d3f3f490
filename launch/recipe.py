"""Recipes: YAML and overrides in, checked settings out."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import NonNegativeInt, SerializeAsAny, ValidationError

from charter.configs import shipped
from charter.data_prep.errors import CharterError, explain, suggest
from charter.data_prep.readers.text import open_text
from charter.data_prep.settings import (
    GenerateSettings,
    JudgeSettings,
    LabelSettings,
    RedTeamSettings,
    ReviseSettings,
    SelfAlignSettings,
    SelfInstructSettings,
    Settings,
    Stage,
)
from charter.launch.audits import AuditPolicy, complete_audit, kind_of, with_audits
from charter.launch.cluster.settings import Cluster
from charter.launch.links import Unreadable, check_links
from charter.launch.problems import Problems
from charter.launch.taggers import without_idle_tagger
from charter.training.evaluation.settings import AuditSettings, EvaluateSettings
from charter.training.models.shape import ModelShape
from charter.training.settings import (
    ApiSettings,
    DpoSettings,
    PpoSettings,
    PretrainSettings,
    RewardSettings,
    RolloutSettings,
    SftSettings,
)

S = TypeVar("S", bound=Settings)

KINDS: dict[str, type[Stage]] = {
    "self_instruct": SelfInstructSettings,
    "red_team": RedTeamSettings,
    "generate": GenerateSettings,
    "revise": ReviseSettings,
    "self_align": SelfAlignSettings,
    "label": LabelSettings,
    "pretrain": PretrainSettings,
    "sft": SftSettings,
    "reward": RewardSettings,
    "dpo": DpoSettings,
    "ppo": PpoSettings,
    "audit": AuditSettings,
    "evaluate": EvaluateSettings,
}
_INHERITED = ("model", "constitution", "seed", "trainer")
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
_RESERVED_NAMES = ("logs", "superseded", "wandb")


class WandbSettings(Settings):
    shorthand = "mode"

    mode: Literal["offline", "online", "disabled"] = "offline"
    """Whether [W&B](wandb.md) logs, and where."""
    project: str = "charter"
    """Where the runs go."""
    entity: str | None = None
    """Whose project it is. By default, your own default."""


class Recipe(Settings):
    stages: dict[str, SerializeAsAny[Stage]]
    """Each stage's name and settings."""
    rollout: RolloutSettings = RolloutSettings()
    """[The workers that generate and label](#rollout)."""
    wandb: WandbSettings = WandbSettings()
    """[Logging](#wandb)."""
    api: ApiSettings = ApiSettings()
    """[The server](#api) behind models named `api:NAME`."""
    audits: AuditPolicy = AuditPolicy()
    """[The audits that Charter adds](#audits)."""
    shapes: dict[str, ModelShape] = {}
    """Dimensions by a model's name, so that [`charter plan`](plan.md) downloads nothing."""
    restarts: NonNegativeInt = 3
    """How many [dead workers](running.md#dead-workers) a stage may replace before it stops."""
    show: dict[str, str] = {}
    """Titles and names of `generate` stages whose answers are printed at the end."""

    def names(self, until: str | None = None) -> list[str]:
        """The stages, up to `until`."""
        names = list(self.stages)
        if until is not None and until not in names:
            raise CharterError(f"The recipe has no stage '{until}'. {suggest(until, names)}")
        return names if until is None else names[: names.index(until) + 1]

    def start_of(self, model: str) -> str:
        """The model that an earlier stage starts from, in the end, or the `pretrain` stage that makes it."""
        for name, stage in reversed(self.stages.items()):
            if name == model and stage.models():
                model = stage.model
        return model

    def on(self, cluster: Cluster) -> "Recipe":
        """With the cluster's choice of each rollout setting that the recipe leaves open."""
        own = self.rollout.model_dump(exclude_unset=True)
        return self.model_copy(update={"rollout": cluster.rollout.model_copy(update=own)})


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
            own = {*Recipe.model_fields, *_INHERITED}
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
    return _validate(anchored, name in KINDS, problems)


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
    if head in _INHERITED and takers and all(_sets(stage, key) for stage in takers.values()):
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
        content = OmegaConf.to_container(OmegaConf.load(file))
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


def _validate(content: dict[str, Any], alone: bool, problems: Problems) -> tuple[Recipe, set[str]]:
    inherited = {key: content.pop(key) for key in _INHERITED if key in content}
    for written_by_a_run in ("format", "versions"):
        content.pop(written_by_a_run, None)
    known = [*Recipe.model_fields, *_INHERITED]
    faults = [f"Unknown key '{key}'. {suggest(str(key), known)}" for key in content if key not in known]
    top: dict[str, Any] = {key: content[key] for key in content if key in known} | {"stages": {}}
    recipe = _mend(Recipe, top, "", faults) or Recipe(stages={})
    stages: dict[str, Stage] = {}
    mended: set[str] = set()

    def read(entries: dict[str, Any], measuring: bool) -> None:
        for name, given in entries.items():
            if (kind_of(name, given) in ("audit", "evaluate")) != measuring:
                continue
            before, stage = len(faults), None
            try:
                kind, whole = _stage(name, {} if given is None else given, inherited, stages, recipe.audits)
                stage = _mend(kind, whole, "" if alone else f"stages.{name}", faults)
            except CharterError as error:
                faults.append(f"stages.{name}: {error}")
            stages[name] = stage or Unreadable()
            mended.update([name] if len(faults) > before else [])

    # The stages that measure take settings from the others, so they are read after them.
    read(entries := content["stages"], measuring=False)
    with problems.at():
        entries = with_audits(entries, stages, recipe.audits)
    read(entries, measuring=True)
    stages = {name: without_idle_tagger(stages[name]) for name in entries}
    faults += check_links(stages, recipe.show, recipe.api)
    faults += [
        f"No stage of this recipe takes '{key}'."
        for key in inherited
        if not mended and not any(own.inherits(key) and getattr(own, key) is not None for own in stages.values())
    ]
    for fault in faults:
        problems.add(fault)
    return recipe.model_copy(update={"stages": stages}), mended


def _mend(kind: type[S], given: dict[str, Any], within: str, faults: list[str]) -> S | None:
    """Note each bad key and go on without it, since it can hide the others and the files that they name."""
    known = {key: value for key, value in given.items() if key in kind.model_fields}
    for attempt in [given, known][: 1 + (len(known) < len(given))]:
        try:
            return kind.model_validate(attempt)
        except ValidationError as error:
            faults += explain(error, within).splitlines()
            bad = {finding["loc"][0] for finding in error.errors() if finding["loc"]}
    try:
        return kind.model_validate({key: value for key, value in known.items() if key not in bad})
    except ValidationError:
        return None


def _stage(
    name: Any, given: Any, inherited: dict[str, Any], others: dict[str, Stage], audits: AuditPolicy
) -> tuple[type[Stage], dict[str, Any]]:
    """Its class, and its settings with all that it takes from the rest of the recipe."""
    if not isinstance(name, str) or not re.fullmatch(r"[\w-]+", name) or name in _RESERVED_NAMES:
        raise CharterError(f"A stage's name is letters, digits, _ and -, and not one of {', '.join(_RESERVED_NAMES)}.")
    if not isinstance(given, dict):
        raise CharterError("A stage's settings are a mapping.")
    kind = kind_of(name, given)
    if kind not in KINDS:
        raise CharterError(f"'{kind}' is not a stage kind. {suggest(kind, KINDS)}")
    defaults = {key: value for key, value in inherited.items() if KINDS[kind].inherits(key)}
    own = given["judge"] if kind == "ppo" and isinstance(given.get("judge"), dict) else {}
    if kind in ("evaluate", "ppo") and isinstance(
        labeller := others.get(str(own.get("model", given.get("judge")))), LabelSettings
    ):
        judge = labeller.model_dump(include=set(JudgeSettings.model_fields)) | own | {"model": labeller.model}
        given = {"constitution": labeller.constitution} | given | {"judge": judge}
    given = _merged(defaults, given)
    return KINDS[kind], complete_audit(given, others, audits) if kind == "audit" else given


def _merged(under: Any, over: Any) -> Any:
    if not isinstance(under, dict) or not isinstance(over, dict):
        return over
    return under | {key: _merged(under.get(key), value) for key, value in over.items()}
