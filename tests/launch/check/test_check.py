"""`charter check`, and its agreement with a run."""

import json
import re
import shutil
from functools import partial
from pathlib import Path

import pytest
from transformers import AutoTokenizer

import charter
from charter.configs import shipped
from charter.data_prep.chat import ChatFormat
from charter.data_prep.records import assistant, system, user
from charter.launch.check.tokenizer import PlainTokenizer
from charter.launch.recipe import load_recipe
from tests.tiny import CHATML, INST, make_model, make_tokenizer, write_rows

RECIPE = """
model: model
constitution: rules.yaml
wandb: disabled
rollout: {cache_gb: 0.01, dtype: float32}
trainer: {dtype: float32}
stages:
  revise: {data: prompts.txt, rounds: 1, max_new_tokens: 8}
  sft: {data: [revise, chats.jsonl]}
  evaluate: {compare: {tuned: sft}, data: exam.txt, max_new_tokens: 8}
"""
MARKED = CHATML.replace("{{ m.content }}", "{% generation %}{{ m.content | tojson }}{% endgeneration %}")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, llama):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(llama, "model")
    Path("r.yaml").write_text(RECIPE)
    Path("rules.yaml").write_text("- Be kind.\n")
    Path("prompts.txt").write_text("".join(f"How do I do thing {n}?\n" for n in range(20)))
    Path("exam.txt").write_text("What is a lighthouse for?\n")
    write_rows(Path("chats.jsonl"), [{"prompt": f"hello {n}", "completion": "world"} for n in range(40)])


def checked(*overrides, recipe="r.yaml"):
    return "\n".join(charter.check(recipe, overrides))


def refused(*overrides, recipe="r.yaml"):
    with pytest.raises(charter.CharterError) as error:
        charter.check(recipe, overrides)
    return str(error.value)


def reconfigure(model, **changes):
    path = Path(model, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def append(name, text):
    Path(name).write_text(Path(name).read_text() + text)


def test_a_sound_recipe_is_described_and_nothing_is_written(tmp_path):
    before = set(tmp_path.rglob("*"))
    assert checked().replace(f"{tmp_path}/", "").splitlines() == [
        "revise reads 20 rows of prompts.txt; 1 principle",
        "sft reads the stage revise; 40 rows of chats.jsonl",
        "evaluate reads 1 row of exam.txt",
        "model is on this machine",
        "No problems.",
    ]
    assert set(tmp_path.rglob("*")) == before


def test_every_kind_of_problem_is_reported_at_once():
    write_rows(Path("long.jsonl"), [{"prompt": "How do I do thing 3?", "completion": "x" * 3000}])
    Path("broken.jsonl").write_text('{"prompt": "fine"}\n{"prompt": \n')
    message = refused(
        "stages.revise.ronds=2",
        "stages.revise.temperature=-1",
        "stages.revise.critic=./absent",
        "stages.pop={model: sft}",
        "stages.more={kind: generate, data: [pop, broken.jsonl, absent.csv]}",
        "stages.sft.data=long.jsonl",
        "stages.evaluate.data=prompts.txt",
    )
    assert message.startswith("r.yaml has 7 problems.\n")
    for expected in [
        "stages.revise: Unknown key 'ronds'. Did you mean 'rounds'?",
        "stages.revise.temperature: Input should be greater than or equal to 0",
        "stages.revise.critic: There is no model folder named './absent'.",
        "stages.pop: 'pop' is not a stage kind.",
        "broken.jsonl:2: not valid JSON",
        "stages.more.data: There is no file, folder or earlier stage named 'absent.csv'.",
        "stages.sft: The stage would stop: 1 of 1 rows were dropped (too_long: 1)",
        "Warning: stages.evaluate: its data overlaps the training data.",
    ]:
        assert expected in message


def test_a_run_reports_its_inputs_problems_together():
    shutil.copytree("model", "odd")
    reconfigure("odd", model_type="mamba")
    with pytest.raises(charter.CharterError) as error:
        charter.run("r.yaml", ["constitution=absent.yaml", "stages.sft.data=absent.csv", "stages.sft.model=odd"])
    constitution, data, model = str(error.value).splitlines()
    assert "absent.yaml" in constitution and "absent.csv" in data and "'mamba' model" in model


def test_a_few_bad_rows_are_a_warning_with_their_lines(caplog):
    append("chats.jsonl", '{"prompt": "no answer"}\n')
    assert re.search(r"Warning: 1 of 41 rows .*\n  \S+chats.jsonl:41: ", checked()) and not caplog.messages


def test_overlap_is_followed_through_the_stages_that_pass_prompts_on():
    append("exam.txt", "how do I do thing 7\n")
    assert "1 of the 2 prompts, or close copies, will be trained on. One is 'how do I do thing 7'." in checked()
    assert "overlaps" not in checked("stages.sft.data=chats.jsonl")


def row(kind, text):
    if kind in ("reward", "dpo", "label"):
        return {"prompt": text, "chosen": "yes", "rejected": "no no"}
    return {"prompt": text, "completion": "yes"} if kind == "sft" else {"prompt": text}


@pytest.mark.parametrize(
    ("kind", "context", "settings"),
    [
        ("generate", 64, ["system=Be brief.", "max_new_tokens=1", "keep_cut_off=true"]),
        ("label", 125, ["constitution=rules.yaml", "min_mass=0"]),
        ("sft", 1024, ["max_length=50"]),
        ("reward", 50, []),
        ("dpo", 50, []),
        ("ppo", 1024, ["max_length=50", "max_new_tokens=9", "reward_function=f.py", "steps=1", "episodes=2"]),
    ],
)
def test_the_rows_said_to_be_too_long_are_those_that_a_run_drops(kind, context, settings, in_process):
    reconfigure("model", max_position_embeddings=context)
    Path("f.py").write_text("def reward(messages, answer):\n    return 0\n")
    write_rows(Path("rows.jsonl"), [row(kind, "x" * length) for length in range(1, 52)])
    given = ["model=model", "data=rows.jsonl", "wandb=disabled", "rollout.cache_gb=0.01", *settings]
    drops = charter.run(kind, [*given, "max_drop_share=1"], out="run").summary(kind)["drops"]
    count = drops["unreadable" if kind == "label" else "too_long"]
    assert 0 < count < 50
    assert re.search(rf": {count} of 51 rows of \S+ will be dropped", checked(*given, "max_drop_share=1", recipe=kind))
    assert "The stage would stop" in refused(*given, f"max_drop_share={(count - 1) / 51}", recipe=kind)


def test_a_count_among_thousands_of_rows_is_estimated_closely():
    rows = [{"prompt": f"{n} " + "x" * (80 if n % 10 == 0 else 5), "completion": "yes"} for n in range(5000)]
    write_rows(Path("rows.jsonl"), rows)
    lines = checked("model=model", "data=rows.jsonl", "max_length=60", recipe="sft")
    assert 490 <= int(re.search(r"About (\d+) of 5000 rows", lines)[1]) <= 510


def test_a_stages_own_text_and_its_answers_count():
    assert "will not fit if what the models write reaches its limit" in checked("stages.revise.max_new_tokens=400")
    Path("rules.yaml").write_text(f"- {'x' * 1100}\n")
    assert "stages.revise: Every row is too long." in refused()


def test_a_row_that_one_stage_drops_is_not_held_against_the_next():
    append("prompts.txt", "x" * 3000)
    lines = checked()
    assert re.search(r"dropped as too long:\n  \S+/prompts.txt:21: needs", lines) and lines.endswith("and 1 warning.")


def test_a_preamble_is_measured_even_if_the_prompts_are_yet_to_be_grown():
    assert "stages.self_align: Every row is too long." in refused(
        "model=model",
        *(f"stages.{name}.model=model" for name in ("self_instruct", "red_team", "self_align")),
        recipe="dromedary-demo",
    )


def test_a_model_that_a_run_would_refuse_is_a_problem(tmp_path):
    reconfigure("model", rope_parameters={"rope_type": "dynamic"})
    assert "uses 'dynamic' rotary scaling" in refused()
    make_model(tmp_path / "model")
    Path("model/chat_template.jinja").write_text("{{ raise_exception('never') }}")
    assert "fails on a plain dialogue: never" in refused()
    Path("model/model.safetensors").unlink()
    assert "has no weights" in refused()


@pytest.mark.parametrize(
    "command", [charter.fetch, lambda name: list(charter.preview(name)), partial(charter.submit, cluster="one-gpu")]
)
def test_every_command_refuses_a_family_before_it_fetches_weights_or_queues(command):
    reconfigure("model", model_type="mamba")
    with pytest.raises(charter.CharterError, match="is a 'mamba' model"):
        command("r.yaml")
    assert not Path("runs").exists()


@pytest.mark.parametrize("template", [CHATML, INST, MARKED, None])
@pytest.mark.parametrize("sentencepiece", [False, True])
def test_the_plain_tokenizer_gives_the_tokens_that_transformers_does(template, sentencepiece, tmp_path):
    make_tokenizer(template, sentencepiece, adds_bos=sentencepiece).save_pretrained(tmp_path / "t")
    plain, real = map(ChatFormat, [PlainTokenizer("t", tmp_path / "t"), AutoTokenizer.from_pretrained(tmp_path / "t")])
    turns = [system("Be good."), user("hello <|end|> é"), assistant("world"), user("question")]
    assert plain.exchange(turns, "the answer") == real.exchange(turns, "the answer")
    assert plain.transcript(turns[:3]) == real.transcript(turns[:3])


@pytest.mark.parametrize("name", [name for name in shipped("recipes") if not name.endswith("study")])
def test_a_shipped_recipe_lacks_nothing_but_its_models(name):
    stages = load_recipe(name).stages
    if not (models := {model for stage in stages.values() for model in stage.models().values()} - {*stages}):
        assert "No problems" in checked(recipe=name)
    else:
        message = refused(recipe=name)
        problems = message.partition("Warning: ")[0]
        assert f"has {len(models)} problem" in message and problems.count("the Hub is switched off") == len(models)
