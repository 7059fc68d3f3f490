"""Writes settings.md from the settings classes, where a docstring after each field describes it.

Run it as `python docs/make_settings.py`. The docstrings are read from the source, so they cost a run nothing.
"""

import ast
import inspect
import json
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

from pydantic.fields import FieldInfo

from charter.data_prep import settings as data
from charter.launch.recipe import KINDS, Recipe, WandbSettings
from charter.launch.recipe.audits import AuditPolicy
from charter.training.settings import ppo, pretrain, stages, workers

PAGE = Path(__file__).with_name("settings.md")
_OPENING = """# Settings

<!-- Written by docs/make_settings.py. Edit the docstrings in the settings classes, and run it. -->

These are the keys of a [recipe](running.md#recipes). An unknown key is an error. A blank default means none, unless the
meaning says what is chosen. On the command line, keys are joined by dots, as in `stages.sft.trainer.lr`."""
_VALIDATION = "pretraining.md#validating-stopping-early-and-keeping-the-best"


class Section(NamedTuple):
    level: int
    title: str
    settings: type[data.Settings]
    note: str = ""


def _kind(name: str, note: str = "") -> Section:
    return Section(3, f"`{name}`", KINDS[name], note)


SECTIONS = [
    Section(2, "The recipe", Recipe, "Its stages inherit `model`, `constitution`, `seed` and `trainer` from here too."),
    Section(3, "`rollout`", workers.RolloutSettings),
    Section(3, "`audits`", AuditPolicy),
    Section(3, "`api`", workers.ApiSettings, "[Its page](api.md) says how the server is used."),
    Section(3, "`wandb`", WandbSettings),
    Section(2, "Every stage", data.Stage),
    Section(3, "Sources", data.Source, "[Data](data.md) has the formats that they may be in."),
    Section(3, "`labels`", data.Labels, "Each takes one value or a list. See [labels](data.md#labels-and-votes)."),
    Section(2, "Data stages", data.DataStage),
    _kind("generate"),
    Section(3, "Stages that grow prompts", data.GrowthStage),
    _kind("self_instruct"),
    _kind("red_team"),
    _kind("self_align"),
    _kind("revise"),
    Section(3, "Judges", data.JudgeSettings, "These also make up the `judge` of `evaluate` and `ppo`."),
    _kind("label"),
    _kind(
        "audit",
        "`model` may be a reward model, which ignores the judge's keys and computes in `rollout.dtype`. `data` is "
        "labelled pairs, or prompts with `derive`. By default, [the constitution decides](evaluation.md#the-gate).",
    ),
    _kind("evaluate", "`model` is the one that the others are compared with."),
    Section(2, "Training stages", stages.TrainingStage, "Dropout is off, except in `pretrain`."),
    Section(3, "`trainer`", workers.TrainerSettings),
    Section(
        3,
        "`trainer.lora`",
        workers.LoraSettings,
        "In bfloat16, a LoRA update is rounded to bfloat16 when it is merged for export or sampling.",
    ),
    Section(3, "Stages that validate", stages.FittedStage, f"[Validation]({_VALIDATION}) runs only if asked for."),
    _kind("pretrain"),
    Section(3, "`pretrain`'s `trainer`", pretrain.PretrainTrainer),
    _kind("sft"),
    _kind("reward"),
    _kind("dpo"),
    _kind("ppo"),
    Section(3, "`reference`", stages.FrozenModel),
    Section(3, "`reward_model`", ppo.RewardModel),
    Section(3, "`ppo`'s `judge`", ppo.RewardJudge),
    Section(3, "`reward_function`", ppo.RewardFunction),
    Section(3, "`critic`", ppo.CriticSettings),
    Section(3, "`guard`", ppo.GuardSettings, "[The collapse guard](constitutional-ai.md#the-collapse-guard)'s limits."),
]


def page() -> str:
    return "\n\n".join([_OPENING, *(part for section in SECTIONS for part in _parts(section))]) + "\n"


def _parts(section: Section) -> Iterator[str]:
    """A section leaves out the keys that it takes unchanged from another."""
    settings = section.settings
    bases = [other for other in SECTIONS if other is not section and issubclass(settings, other.settings)]
    inherited = {base for other in bases for base in other.settings.__mro__}
    keys = [key for key in settings.model_fields if _declarer(settings, key) not in inherited]
    keys = [key for key in keys if key != "kind" or settings is data.Stage]
    notes = [section.note]
    if bases:
        links = [f"[{base.title[0].lower()}{base.title[1:]}](#{anchor(base.title)})" for base in bases]
        notes.append(f"The keys of {_listed(links, 'and')} apply too.")
    if settings.shorthand and settings not in KINDS.values():
        notes.append(f"A bare value stands for `{settings.shorthand}`.")
    yield f"{'#' * section.level} {section.title}"
    if any(notes):
        yield " ".join(filter(None, notes))
    rows = (f"| `{key}` | {_default(key, settings.model_fields[key])} | {_meaning(settings, key)} |" for key in keys)
    yield "\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows])


def anchor(title: str) -> str:
    return "".join(letter for letter in title.lower().replace(" ", "-") if letter.isalnum() or letter in "-_")


def _declarer(settings: type, key: str) -> type:
    return next(base for base in settings.__mro__ if key in inspect.get_annotations(base))


def _meaning(settings: type[data.Settings], key: str) -> str:
    described = (_docstrings(base).get(key) for base in settings.__mro__ if issubclass(base, data.Settings))
    if not (text := next(filter(None, described), None)):
        raise ValueError(f"{settings.__name__}.{key} needs a docstring after it.")
    annotation = settings.model_fields[key].annotation
    literals = [own for own in (annotation, *get_args(annotation)) if get_origin(own) is Literal]
    choices = [f"`{choice}`" for own in literals if get_origin(annotation) is not dict for choice in get_args(own)]
    return f"{_listed(choices, 'or')}. {text}" if len(choices) > 1 else text


def _listed(items: list[str], conjunction: str) -> str:
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}" if len(items) > 1 else items[0]


@cache
def _docstrings(settings: type) -> dict[str, str]:
    found = {}
    (definition,) = ast.parse(inspect.getsource(settings)).body
    for statements in pairwise(getattr(definition, "body", [])):
        match statements:
            case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                found[key] = " ".join(text.split())
    return found


def _default(key: str, field: FieldInfo) -> str:
    return "Required" if field.is_required() and key != "kind" else _written(field.default)


def _written(value: Any) -> str:
    if isinstance(value, data.Source):
        return _written(value.source)
    if isinstance(value, list | tuple):
        return ", ".join(_written(item) or '`""`' for item in value)
    if isinstance(value, int | float):
        return json.dumps(value).removesuffix(".0").replace("e-0", "e-")
    return f"`{value}`" if isinstance(value, str) and value else ""


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
