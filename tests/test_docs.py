"""The manual, against the real command line, settings and API."""

import inspect
import re
import runpy
import shlex
from pathlib import Path
from textwrap import dedent
from typing import get_args

import pytest
import typer
import yaml

import charter
from charter.data_prep.constitution import Constitution
from charter.data_prep.settings import Settings
from charter.launch.cli import app
from charter.launch.cluster.settings import OVERRIDE, Cluster, Gpu, load_cluster
from charter.launch.commands.data import parse_source
from charter.launch.recipe import KINDS, Recipe, load_recipe
from charter.training.models.shape import ModelShape

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
COMMANDS = {name: own for name, own in typer.main.get_command(app).commands.items() if not own.hidden}
GENERATOR = runpy.run_path(str(ROOT / "docs/make_settings.py"))
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def cases(find):
    return [pytest.param(own, id=f"{path.name}: {own[:50]}") for path, text in PAGES.items() for own in find(text)]


def typed(text):
    """The commands in code blocks, without what the shell would take for itself."""
    for _, block in FENCE.findall(text):
        for line in dedent(block).replace("\\\n", " ").splitlines():
            yield from re.findall(r"(?:^\$? ?(?:\w+=\S+ )*|bin/|&& )charter (.*?)(?= +(?:&&|\||>|#)|$)", line)


def mentioned(text):
    return re.findall(r"`(?:\w+=\S+ )*charter ([^`]+)`", FENCE.sub("", text))


def yaml_blocks(text):
    return [dedent(block) for language, block in FENCE.findall(text) if language == "yaml"]


@pytest.fixture(autouse=True)
def readers_folder(tmp_path, monkeypatch):
    """With the files that the manual has had its reader write."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHARTER_DATA", str(tmp_path))
    charter.init("mine")


def assert_runs(command):
    name, *arguments = shlex.split(command.replace("RECIPE", "demo"))
    given = COMMANDS[name].make_context(name, arguments).params
    overrides = list(given.get("overrides") or ())
    if name == "init":
        charter.init("new", recipe=given["recipe"])
    elif name == "data":
        assert parse_source(given["source"], given["options"] or ()).source == given["source"]
    elif "recipe" in given:
        load_recipe(given["recipe"], [own for own in overrides if not own.startswith(OVERRIDE)]).names(
            given.get("until")
        )
    if cluster := given.get("cluster"):
        load_cluster(cluster if Path(cluster).exists() or "." not in cluster else "mine/cluster.yaml", overrides)


@pytest.mark.parametrize("command", cases(typed))
def test_a_command_to_type_has_real_options_and_settings(command):
    assert_runs(command)


@pytest.mark.parametrize("command", cases(mentioned))
def test_a_command_in_a_sentence_has_real_options_and_settings(command):
    name, *words = command.split()
    options = {option for parameter in COMMANDS[name].params for option in parameter.opts}
    assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", command)) <= options
    if words and not words[0].startswith("-") and not re.search(r"\b[A-Z]{3,}\b|\.\.\.", command):
        assert_runs(command)


def test_every_command_and_option_is_in_the_manual():
    usages = {own.split()[0]: own for own in reversed(mentioned(PAGES[ROOT / "docs/running.md"].partition("\n\n`")[0]))}
    for name, command in COMMANDS.items():
        options = [parameter.opts[0] for parameter in command.params if parameter.opts[0].startswith("-")]
        assert [option for option in options if option not in usages[name]] == []


def test_every_function_and_keyword_is_in_the_manual():
    rows = dict(re.findall(r"^\| `charter\.(\w+)(\(.*?\|.*?)\|", PAGES[ROOT / "docs/python.md"], re.MULTILINE))
    functions = {name: getattr(charter, name) for name in charter.__all__ if name != "CharterError"}
    documented = {name: set(re.findall(r"\w+", row)) for name, row in rows.items()}
    assert documented == {name: set(inspect.signature(own).parameters) for name, own in functions.items()}


def settings_blocks(text):
    """Whole recipes, and parts of one. The other blocks are constitutions and cluster files."""
    others = {*Constitution.model_fields, *Cluster.model_fields} - {*Recipe.model_fields}
    for block in yaml_blocks(text):
        if (keys := re.findall(r"^(\w+):", block, re.MULTILINE)) and others.isdisjoint(keys):
            yield block


@pytest.mark.parametrize("block", cases(yaml_blocks))
def test_every_yaml_example_parses(block):
    assert isinstance(yaml.safe_load(block), dict)


@pytest.mark.parametrize("block", cases(settings_blocks))
def test_a_recipe_or_a_part_of_one_is_valid(block):
    content = yaml.safe_load(block)
    if "stages" not in content:
        stages = {kind: {"data": "d"} | content.pop(kind) for kind in KINDS if kind in content}
        content = {"model": "m", "stages": stages or {"sft": {"data": content.pop("data", "d")}}} | content
    Path("r.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    assert load_recipe("r.yaml").stages


def test_the_settings_page_is_up_to_date():
    assert PAGES[GENERATOR["PAGE"]] == GENERATOR["page"](), "Run `python docs/make_settings.py`."


def test_the_settings_page_has_every_class_of_settings():
    def within(annotation):
        if inspect.isclass(annotation) and issubclass(annotation, Settings):
            yield annotation
            yield from (own for field in annotation.model_fields.values() for own in within(field.annotation))
        yield from (own for argument in get_args(annotation) for own in within(argument))

    reached = {own for settings in (Recipe, *KINDS.values()) for own in within(settings)}
    assert reached - {section.settings for section in GENERATOR["SECTIONS"]} == {ModelShape}
    assert [key for key in ModelShape.model_fields if f"`{key}`" not in PAGES[ROOT / "docs/plan.md"]] == []


def test_the_cluster_page_has_every_key_and_a_valid_file():
    text = PAGES[ROOT / "docs/cluster.md"]
    keys = {*Cluster.model_fields, *(f"gpu.{key}" for key in Gpu.model_fields)} - {"gpu"}
    assert keys - set(re.findall(r"`([\w.]+)`", text)) == set()
    Path("c.yaml").write_text(yaml_blocks(text)[0])
    assert load_cluster("c.yaml").seconds == 12 * 3600


def test_every_link_leads_to_a_page_and_a_heading():
    broken = []
    for path, text in PAGES.items():
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCE.sub("", text)):
            name, _, anchor = link.partition("#")
            target = (path.parent / name).resolve() if name else path
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            if not target.exists() or (anchor and anchor not in map(GENERATOR["anchor"], headings)):
                broken.append(f"{path.name}: {link}")
    assert broken == []


def test_ci_runs_the_readmes_test_command():
    assert re.search(r"^.*pytest$", PAGES[ROOT / "README.md"], re.MULTILINE)[0] in (ROOT / ".ci/run").read_text()


def test_the_readme_lists_every_page():
    assert [
        path.name for path in ROOT.glob("docs/*.md") if f"(docs/{path.name}) |" not in PAGES[ROOT / "README.md"]
    ] == []
