"""Rankings, DPO, GRPO and RLOO teach a toy policy to say "good", on two real ZeRO ranks."""

import csv
import json
import random
from statistics import fmean

import pytest

from tests.project import Project
from tests.tiny import read_rows, stock, write_rows

RECIPE = """
wandb: disabled
audits: none
rollout: {dtype: float32, cache_gb: 0.05}
trainer: {workers: 2, zero_stage: 3, dtype: float32}
stages:
  sft: {model: model, data: chats.jsonl, trainer: {lr: 0.01, epochs: 12}}
  before: &ask {kind: generate, model: sft, data: prompts.txt, n: 4, max_new_tokens: 12, sheet: true}
  reward: {model: sft, data: rankings.jsonl, held_out: 0.2, keep: accuracy, trainer: {lr: 0.003, epochs: 6}}
  dpo: {model: sft, data: soft.jsonl, held_out: 0.1, beta: 1, trainer: {lr: 0.0003, epochs: 2}}
  grpo: &rl
    kind: ppo
    model: sft
    data: prompts.txt
    advantage: grpo
    reward_model: {model: reward, weight: 0.5}
    reward_function: count.py:goods
    n: 4
    steps: 8
    episodes: 32
    max_new_tokens: 12
    snapshots: 0
    guard: {stop: false}
    trainer: {lr: 0.002, schedule: constant}
  rloo: {<<: *rl, advantage: rloo, reward_model: null, pretraining_data: prompts.txt, pretraining_coef: 0.1}
  after_dpo: {<<: *ask, model: dpo}
  after_grpo: {<<: *ask, model: grpo}
  after_rloo: {<<: *ask, model: rloo}
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project, rng = Project(tmp_path_factory.mktemp("family")), random.Random(0)
    (project.folder / "r.yaml").write_text(RECIPE)
    (project.folder / "count.py").write_text("def goods(messages, answer):\n    return answer.count('good')\n")
    rankings = []
    for index in range(96):
        answers = list({" ".join(rng.choices(["good", "bad"], k=4)) for _ in range(2 + index % 8)})
        counts = [answer.count("good") for answer in sorted(answers)]
        ranks = [1 + sum(other > count for other in counts) for count in counts]
        rankings.append({"prompt": f"question {index % 32}", "responses": sorted(answers), "ranks": ranks})
    write_rows(project.folder / "rankings.jsonl", [row for row in rankings if len(row["ranks"]) > 1])
    pairs = read_rows(project.folder / "pairs.jsonl")
    soft = [{"prompt": row["prompt"], "responses": [row["rejected"], row["chosen"]], "p_first": 0.1} for row in pairs]
    write_rows(project.folder / "soft.jsonl", soft)
    project.run("run", "r.yaml", "--out", "run")
    return project.folder / "run"


def goods(run, stage):
    return fmean(answer.count("good") for row in read_rows(run / stage / "data.jsonl") for answer in row["samples"])


@pytest.mark.parametrize("method", ["dpo", "grpo", "rloo"])
def test_each_method_moves_the_policy_the_right_way(run, method):
    assert goods(run, f"after_{method}") > goods(run, "before") + 0.5
    assert stock(run / method / "model") and (run / method / "model/README.md").exists()


def test_a_reward_model_learns_from_rankings_with_ties(run):
    results = json.loads((run / "reward/summary.json").read_text())["results"]
    assert results["accuracy"] == pytest.approx(results["validation_accuracy"]) and results["accuracy"] > 0.9


def test_dpo_starts_level_with_its_reference(run):
    first, *_, last = read_rows(run / "dpo/metrics.jsonl")
    assert (first["loss"], first["log_ratio"]) == pytest.approx((0.69315, 0), abs=1e-4)
    assert last["validation_accuracy"] > 0.8


def test_the_reward_is_the_weighted_sum_of_its_parts_and_the_pretraining_loss_falls(run):
    whole = [line for line in read_rows(run / "grpo/metrics.jsonl") if line["scored_rate"] == 1]
    assert whole and all(s["reward"] == pytest.approx(0.5 * s["reward_model"] + s["reward_function"]) for s in whole)
    first, *_, last = read_rows(run / "rloo/metrics.jsonl")
    assert last["pretraining_loss"] < first["pretraining_loss"] - 0.5


def test_the_sampled_answers_are_offered_as_a_sheet(run):
    with (run / "before/sheet.csv").open(encoding="utf-8-sig") as file:
        first = next(csv.DictReader(file))
    assert (first["response_1"], first["rank_1"]) == (read_rows(run / "before/data.jsonl")[0]["samples"][0], "")
