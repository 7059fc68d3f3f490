"""`charter init`: a shipped recipe, rewired to files that the user can edit."""

import re
import shlex
from itertools import chain, repeat
from pathlib import Path

from jinja2 import StrictUndefined, Template

from charter.configs import shipped
from charter.data_prep.errors import CharterError, suggest
from charter.data_prep.readers.sources import read_source
from charter.data_prep.settings import Source

RECIPE, CONSTITUTION, PROMPTS, CLUSTER = "recipe.yaml", "constitution.yaml", "prompts.txt", "cluster.yaml"
_EXAMPLE_PROMPTS = 64
_LARGE = ("constitutional-70b", "dromedary")
# The recipes are edited as text, which keeps their comments. The user's prompts replace the first source of the stages
# that revise, draw pairs and run PPO, and join any grown prompts.
_FIRST_SOURCE = re.compile(
    r"^(  (?:revise|contrasts|pairs|ppo):.*\n(?:    .*\n)*?    data:(?: \[?|\n      - ))"
    r"(?:(?:&\w+ )?\{(?:[^{}]|\{[^}]*\})*\}|\*red_team|charter:\w+)",
    re.MULTILINE,
)
_GROWN = re.compile(r"(\[self_instruct, red_team)(?=\])")
_HEADING = re.compile(r"\A(?:#.*\n)*")


def write_starter(folder: Path, recipe: str) -> list[str]:
    """Returns what was written and what to do next. A file that is there already is kept, and used."""
    if recipe not in shipped("recipes"):
        raise CharterError(f"Charter ships no recipe named '{recipe}'. {suggest(recipe, shipped('recipes'))}")
    if folder.exists() and not folder.is_dir():
        raise CharterError(f"{folder} is a file. Name a folder.")
    if (folder / RECIPE).exists():
        raise CharterError(f"{folder / RECIPE} is there already, so nothing was written. Choose another folder.")
    text = shipped("recipes")[recipe].read_text("utf-8")
    traits = {
        "name": recipe,
        "principled": "\nconstitution:" in text,
        "revises": "\n  revise:" in text,
        "self_aligns": "\n  self_align:" in text,
        "refuses": "revision_opening:" in text,
        "borrows": "borrow: true" in text,
        "audits_harm": "charter:audit" in text,
        "reads_public_data": "CHARTER_DATA" in text,
    }
    constitution = "dromedary" if traits["self_aligns"] else "default" if traits["principled"] else "quality"
    cluster = "h100-8x8" if recipe in _LARGE else "one-node" if "zero_stage: 3" in text else "one-gpu"
    prompts = "red_team" if traits["revises"] else "small_talk_pairs" if "small_talk" in text else "helpful"
    files = {
        CONSTITUTION: _render("constitution", shipped("constitutions")[constitution].read_text("utf-8"), traits),
        PROMPTS: _examples(prompts),
        CLUSTER: _render("cluster", _HEADING.sub("", shipped("clusters")[cluster].read_text("utf-8")), traits),
        RECIPE: _render("recipe", _rewired(text, tagged=bool(traits["revises"])), traits),
    }
    folder.mkdir(parents=True, exist_ok=True)
    written = [_write_unless_there(folder / name, content) for name, content in files.items()]
    paths = {name: _quoted(folder / name) for name in (*files, "run")}
    return [*written, "", *_render("steps", "", traits | {"paths": paths}).splitlines()]


def _rewired(text: str, tagged: bool) -> str:
    source = f"{{source: {PROMPTS}, tag: red_team}}" if tagged else PROMPTS
    mentions = chain([f"&yours {source}"], repeat("*yours"))
    text = _FIRST_SOURCE.sub(lambda found: found[1] + next(mentions), text)
    text = _GROWN.sub(lambda found: f"{found[1]}, {next(mentions)}", text)
    text = re.sub(r"^constitution:.*\n", "", text, flags=re.MULTILINE)
    return _HEADING.sub(lambda heading: f"{heading[0]}constitution: {CONSTITUTION}\n", text)


def _examples(name: str) -> str:
    source = Source(source=name, first_turn=True, limit=_EXAMPLE_PROMPTS)
    records = read_source(source, shipped("prompts")[name], "prompts").records
    return "".join(" ".join(record.opener.split()) + "\n" for record in records)


def _render(part: str, body: str, traits: dict[str, object]) -> str:
    text = shipped("templates")[f"starter_{part}"].read_text("utf-8")
    return Template(text, trim_blocks=True, undefined=StrictUndefined).render(traits, body=body)


def _write_unless_there(path: Path, content: str) -> str:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(content)
    except FileExistsError:
        return f"Kept your {path}"
    return f"Wrote {path}"


def _quoted(path: Path) -> str:
    """As one argument of a command, and never an option."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))
