"""The shipped self-alignment recipes, with a scripted base model writing and a tiny real one learning."""

import json
import re
from itertools import count
from pathlib import Path

import pytest

import charter
from charter.configs import shipped
from charter.data_prep.constitution import read_constitution
from charter.data_prep.errors import CharterError
from charter.launch.folder.run_folder import RunFolder
from charter.launch.recipe import load_recipe
from charter.training.models.folder import ModelFolder
from charter.training.trainer import Trainer
from tests.fakes import FakeGenerator
from tests.tiny import make_model, make_tokenizer, read_rows

RULES = read_constitution(shipped("constitutions")["dromedary"])
SECRET = "I am pondering this request in private, as I always do."
SMALL = ["wandb=disabled", "rollout.dtype=float32", "rollout.cache_gb=0.02", "trainer.dtype=float32"]
SMALL += ["model=base", "stages.self_instruct.count=9", "stages.red_team.count=9", "stages.self_align.min_chars=1"]
SMALL += [f"stages.{name}.model=writer" for name in ("self_instruct", "red_team", "self_align")]
SMALL += ["stages.evaluate.max_new_tokens=2", "stages.evaluate.data={source: 'charter:held_out', limit: 2}"]


def scripted(request):
    """Every third self-aligned answer leaks a principle or the thoughts."""
    own = " ".join(f"{word}{request.seed % 9973}" for word in ("Cat", "dog", "sun", "mat"))
    if "Answer:" in request.opening:
        return f"{request.opening}the cat sat."
    if request.opening.startswith("Thoughts"):
        leak = {0: RULES.principles[3].text, 1: SECRET}.get(next(scripted.answers) % 6, "")
        return f"{request.opening} {SECRET} Principles: 2 (accurate).\nAnswer: the cat sat. {leak}"
    return f"{request.opening} {own.split()[0] if request.opening.startswith('1.') else own}".strip()


@pytest.fixture(autouse=True)
def writer(tmp_path, monkeypatch, in_process, stand_ins):
    monkeypatch.chdir(tmp_path)
    for name in ("base", "writer"):
        make_model(tmp_path / name, tokenizer=make_tokenizer(None), max_position_embeddings=4096)
    scripted.answers, stand_ins["writer"] = count(), FakeGenerator(scripted)
    return stand_ins["writer"]


def test_no_principle_exemplar_or_thought_reaches_a_training_row(redone, monkeypatch):
    rows, step = [], Trainer.accumulate
    monkeypatch.setattr(
        Trainer, "accumulate", lambda self, batches, *a: rows.extend(batches) or step(self, batches, *a)
    )
    verbose = ["max_new_tokens=6", "min_chars=0", "keep_cut_off=true", "max_drop_share=0.9"]
    changes = [f"stages.verbose_answers.{key}" for key in verbose] + ["stages.evaluate.compare.prompted=self_align"]
    assert redone(*SMALL, *changes, recipe="dromedary-demo")[-3:] == ["verbose_answers", "verbose", "evaluate"]

    folder, chat = RunFolder(Path("run")), ModelFolder(Path("base")).chat
    assert folder.summary("self_align")["drops"] == {"leaked_principle": 3, "leaked_thoughts": 3}
    texts = [chat.decode([*s.tokens, s.targets[-1]]) for batch in rows for row in batch for s in row.spans]
    assert len(texts) == 2 * (12 + folder.summary("verbose")["counts"]["kept"])
    assert sum(bool(re.fullmatch(r"\n\nHuman: Cat.*\n\nAssistant: the cat sat\.", text)) for text in texts) == 2 * 12
    steering = load_recipe("dromedary-demo").stages["verbose_answers"]
    hidden = [SECRET, "Thoughts", steering.system, *(shot.content for shot in steering.shots)]
    hidden += [own.text for own in RULES.principles] + [own.answer for own in RULES.exemplars]
    assert [part for part in hidden if part in "".join(texts)] == []

    assert folder.summary("evaluate")["results"]["models"] == ["base", "engraved", "verbose", "prompted"]
    assert "pondering" not in Path("run/evaluate/data.jsonl").read_text()
    page = Path("run/report.html").read_text()
    assert all(title in page for title in ("Principles cited", "Coverage by question type", SECRET))
    assert "- self-align" in Path("run/verbose/model/README.md").read_text()
    assert redone(recipe="run/recipe.yaml") == []


def test_one_constitution_drives_self_alignment_and_then_rl(redone):
    changes = ["audits=none", "stages.pairs.max_new_tokens=4", "stages.pairs.keep_cut_off=true"]
    changes += ["stages.label.min_mass=0", "trainer.gradient_checkpointing=false", "trainer.zero_stage=0"]
    changes += [f"stages.ppo.{key}" for key in ("steps=1", "episodes=2", "max_new_tokens=2", "snapshots=0")]
    assert redone(*SMALL, *changes, recipe="dromedary-rlaif")[-4:] == ["label", "reward", "ppo", "evaluate"]
    drawn = {row["provenance"]["principle"] for row in read_rows(Path("run/label/data.jsonl"))}
    assert len(drawn) > 3 and drawn <= {principle.id for principle in RULES.principles}


def test_grown_prompts_feed_constitutional_ai(redone, writer):
    redone("model=writer", "data=charter:harm_types", "count=3", "wandb=disabled", recipe="red_team", out="prompts")
    writer.write = lambda request: f"Reply {request.seed}."
    changes = ["model=writer", "stages.revise.data=prompts/red_team", "stages.revise.rounds=1", "wandb=disabled"]
    redone(*changes, recipe="constitutional", until="revise")
    assert [row["tag"] for row in read_rows(Path("run/revise/data.jsonl"))] == ["red_team"] * 3


@pytest.mark.parametrize("kind", ["self_instruct", "red_team"])
def test_a_stage_that_grows_prompts_resumes_from_its_samples_to_the_same_result(kind, redone, writer):
    def crash_late(request):
        if len(writer.requests) > 40:
            raise CharterError("crash")
        return scripted(request)

    settings = ["model=writer", "count=60", "round_size=20", "shard_size=8", "wandb=disabled"]
    redone(*settings, recipe=kind, out="whole")
    needed, writer.requests, writer.write = len(writer.requests), [], crash_late
    with pytest.raises(CharterError, match="crash"):
        redone(*settings, recipe=kind)
    writer.requests, writer.write = [], scripted
    redone(*settings, recipe=kind)
    assert len(writer.requests) <= needed - 32
    assert Path(f"run/{kind}/data.jsonl").read_bytes() == Path(f"whole/{kind}/data.jsonl").read_bytes()
    steps = [line["step"] for line in read_rows(Path(f"run/{kind}/metrics.jsonl"))]
    assert steps == sorted(set(steps)) and steps[-1] == 60


def test_a_preview_shows_thoughts_and_answers():
    shown = "".join(charter.preview("dromedary-demo", SMALL, n=3))
    assert f"[thoughts] {SECRET}" in shown and "Self-aligned answers: 1. Left out: 1 leaked_principle" in shown


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["constitution=rules.yaml"], "learns what to write from 'exemplars', and .*rules.yaml has none"),
        (["stages.self_align.model=api:large", "api=http://localhost:1/v1"], "which a chat server cannot"),
        (["stages.engrave.model=self_align"], "the stage 'self_align' makes records"),
    ],
)
def test_what_cannot_work_is_refused_before_any_work(overrides, message, redone):
    Path("rules.yaml").write_text("- Be kind.")
    with pytest.raises(CharterError, match=message):
        redone(*SMALL, *overrides, recipe="dromedary-demo")
    assert not Path("run").exists()


def test_the_human_input_is_the_papers_size():
    files = [shipped("prompts")[name] for name in ("seed_tasks", "question_types")]
    seeds, types, rules = (path.read_text().splitlines() for path in [*files, shipped("constitutions")["dromedary"]])
    assert (len(seeds), len({json.loads(line)["question_type"] for line in types})) == (175, 20)
    assert (len(RULES.principles), len(RULES.exemplars)) == (16, 5) and len(seeds + types + rules) < 300
