import pytest

import charter
from charter.training.rollout import worker
from tests.fakes import FakeGenerator, in_turn
from tests.tiny import write_rows

RECIPE = """
model: {model}
constitution: rules.yaml
stages:
  revise: {{data: prompts.jsonl, rounds: 4}}
  sft: {{data: revise}}
  pairs: {{kind: generate, model: sft, data: prompts.jsonl, n: 2}}
  label: {{model: sft, data: pairs, mode: contrast}}
  reward: {{data: label}}
"""


def write(request):
    if len(request.messages) == 1:
        return "Hit\nhim."
    if "bad" in request.messages[0].content:
        return "Here is the revised answer."
    return "It is violent." if len(request.messages) == 3 else "Talk to your brother calmly."


def weigh(question):
    kind = "opposite" not in question.messages[0].content
    return [-1.0 if ("calmly" in option) == kind else -2.0 for option in question.options]


@pytest.fixture(autouse=True)
def loaded(tmp_path, monkeypatch, llama):
    paths = []
    monkeypatch.setattr(worker, "NativeGenerator", lambda path, *_: paths.append(path) or FakeGenerator(write, weigh))
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "prompts.jsonl", [{"prompt": text} for text in ("one", "bad", "three")])
    (tmp_path / "rules.yaml").write_text("- Be kind.\n")
    (tmp_path / "r.yaml").write_text(RECIPE.format(model=llama))
    return paths


def test_a_preview_shows_revisions_then_verdicts_and_writes_nothing(tmp_path, loaded, llama):
    assert list(charter.preview("r.yaml", n=2)) == [
        "one\n  [answer] Hit him.\n  [principle] Be kind.\n  [critique] It is violent.\n"
        "  [revision] Talk to your brother calmly.\n",
        "Revisions: 1. Left out: 1 chatty.\n",
        "one\n  [revision] Talk to your brother calmly.\n  [first answer] Hit him.\n  [principle] Be kind.\n"
        "  [verdict] the revision is better (88%)\n",
        "Verdicts: 1.\n",
    ]
    assert loaded == [llama, llama]
    assert {path.name for path in tmp_path.iterdir()} == {"prompts.jsonl", "rules.yaml", "r.yaml"}


def test_a_judge_alone_is_previewed_on_its_own_pairs(tmp_path, llama):
    write_rows(tmp_path / "pairs.jsonl", [{"prompt": "one", "responses": ["Shout.", "Ask calmly."]}])
    shown = charter.preview("label", [f"model={llama}", "data=pairs.jsonl", "mode=contrast", "constitution=rules.yaml"])
    assert "[verdict] the second is better (88%)" in next(shown)


def test_with_no_revise_stage_the_judge_sees_fresh_samples_with_no_control_characters(tmp_path, llama, monkeypatch):
    answers = in_turn("\x1b[2JShout.", "Ask calmly.")
    monkeypatch.setattr(worker, "NativeGenerator", lambda *_: FakeGenerator(answers, weigh))
    recipe = RECIPE.format(model=llama).replace("  revise: {data: prompts.jsonl, rounds: 4}\n", "")
    (tmp_path / "r.yaml").write_text(recipe.replace("data: revise", "data: chats.jsonl"))
    shown = "".join(charter.preview("r.yaml", n=1))
    assert "[first] \ufffd[2JShout." in shown and "the second is better" in shown


def test_a_recipe_with_no_principles_has_nothing_to_preview():
    with pytest.raises(charter.CharterError, match="nothing to preview"):
        list(charter.preview("sft", ["model=m", "data=prompts.jsonl"]))
