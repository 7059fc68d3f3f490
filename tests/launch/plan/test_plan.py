import json
import re
import socket
import subprocess
import sys

import pytest

import charter
from charter.data_prep.errors import CharterError
from charter.launch.cluster.settings import load_cluster
from charter.launch.plan import Models, Plan, describe
from charter.launch.plan.demand import Case, demand
from charter.launch.plan.roles import Role, Use
from charter.launch.recipe import load_recipe
from charter.training.models.shape import ModelShape, read_shape
from charter.training.settings import TrainerSettings
from tests.project import Project

GB = 2**30
# A layer has 4 * 100 * 100 + 3 * 100 * 200 = 100,000 weights, and each embedding has as many.
SMALL = {"layers": 8, "width": 100, "heads": 4, "feed_forward": 200, "vocabulary": 1000}
SEVEN = {"layers": 32, "width": 4096, "heads": 32, "kv_heads": 8, "feed_forward": 14336, "vocabulary": 32000}
SEVEN_GB = 2 * 7_241_465_856 / GB
GIVEN = [f"shapes={json.dumps({'org/7b-v0.1': SEVEN, 'org/rm': SEVEN})}", "model=org/7b-v0.1", "data=org/data"]
PPO = [*GIVEN, "reward_model=org/rm", "audits=none"]


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("A plan opened a connection."))


def planned(name, cluster, *overrides):
    return charter.plan(name, overrides, cluster=cluster)


def role(**settings):
    complete = TrainerSettings(**{"workers": 4, "dtype": "bfloat16", "micro_batch_tokens": 100} | settings)
    return Role(ModelShape(**SMALL), complete, scores=False, trains=True, row_tokens=50, batch_rows=16)


@pytest.mark.parametrize(
    ("name", "cluster"),
    [
        ("dromedary", "h100-8x8"),
        ("dromedary-rlaif", "h100-8x8"),
        ("dromedary-rlaif", "one-node"),
        ("constitutional", "h100-8x8"),
        ("constitutional", "one-node"),
        ("constitutional-70b", "h100-8x8"),
    ],
)
def test_the_shipped_recipes_fit_their_clusters(name, cluster):
    made = planned(name, cluster)
    assert (made.fits, made.problems) == (True, [])
    assert [stage.name for stage in made.stages] == list(load_recipe(name).stages)
    assert all(0 < stage.time.low_seconds < stage.time.high_seconds for stage in made.stages)
    assert Plan.model_validate_json(made.model_dump_json()) == made


@pytest.mark.parametrize(
    ("name", "published"),
    [("dromedary", 65_285_660_672), ("constitutional", 7_241_732_096), ("constitutional-70b", 70_553_706_496)],
)
def test_a_shipped_shape_has_its_models_parameters(name, published):
    (shape,) = load_recipe(name).shapes.values()
    assert shape.parameters + (2 * shape.layers + 1) * shape.width == published  # With the norms.


def test_a_plan_imports_no_torch():
    script = (
        "import sys; from charter.launch.plan import plan; from charter.launch.recipe import load_recipe;"
        "from charter.launch.cluster.settings import load_cluster;"
        "plan(load_recipe('dromedary'), load_cluster('h100-8x8')); print({'torch', 'ray'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("settings", "device", "host"),
    [
        ({"zero_stage": 0, "dtype": "float32"}, 4 + 8, 0),
        ({"zero_stage": 0}, 2 + 12, 0),
        ({"zero_stage": 1}, 2 + 4 + 12 / 4, 0),
        ({"zero_stage": 2}, 2 + 12 / 4, 0),
        ({"zero_stage": 3}, (2 + 12 + 4) / 4, 0),
        ({"zero_stage": 2, "offload": "optimizer"}, 2, (12 + 4) / 4),
        ({"zero_stage": 3, "offload": "all"}, 0, (2 + 12 + 4) / 4),
    ],
)
def test_bytes_a_parameter_between_steps(settings, device, host):
    assert role(**settings).resident() == Use(device * 10**6, host * 10**6)


@pytest.mark.parametrize(
    ("targets", "sides"), [(["q_proj", "up_proj"], 200 + 300), (None, 4 * 200 + 3 * 300), (["c_attn"], 1700)]
)
def test_lora_trains_only_its_adapters(targets, sides):
    adapted = role(zero_stage=2, lora={"rank": 2, "targets": targets})
    assert adapted.resident() == Use(2 * 10**6 + 12 / 4 * 8 * 2 * sides)


def test_checkpointing_keeps_one_layer_and_each_layers_input():
    layer = 2 * 8 * 100 + 2 * (2 + 2) * 100 + 2 * 4 * 200
    plain, saving = (role(zero_stage=2, gradient_checkpointing=on).working(True).device for on in (False, True))
    assert plain - saving == 100 * (8 * layer - (layer + 8 * 2 * 100))


@pytest.mark.parametrize(
    ("overrides", "held"),
    [
        ([], [(True, 2), (False, 2), (False, 2), (True, 2)]),
        (["trainer.zero_stage=3", "critic.trainer.zero_stage=1"], [(True, 3), (False, 3), (False, 3), (True, 1)]),
        (["trainer.lora=true", "advantage=rloo", "n=2"], [(True, 2), (False, 2)]),
        (["trainer.lora=true", "advantage=rloo", "n=2", "reference.dtype=float32"], [(True, 2), *[(False, 2)] * 2]),
    ],
)
def test_the_models_that_ppo_holds(overrides, held):
    recipe = load_recipe("ppo", [*PPO, *overrides])
    asked = demand(Case(recipe.stages["ppo"], recipe.rollout, load_cluster("one-node"), 1), Models(recipe))
    assert [(own.trains, own.stage) for own in asked.roles] == held


def test_every_rollout_worker_has_a_copy_in_host_memory():
    (native,) = planned("generate", "one-node", *GIVEN, "rollout.cache_gb=10").stages
    (split,) = planned(
        "generate", "one-node", *GIVEN, "rollout={engine: vllm, tensor_parallel: 4, cache_gb: 10}"
    ).stages
    assert native.memory.host_gb == pytest.approx(1 + 16 * 3 + 8 * SEVEN_GB)
    assert split.memory.host_gb == pytest.approx(1 + 16 * 3 + 2 * SEVEN_GB)
    assert native.memory.gpu_gb - split.memory.gpu_gb == pytest.approx(SEVEN_GB * 3 / 4)


def test_with_overlap_the_groups_do_not_share_a_gpu():
    (stage,) = planned("ppo", "h100-8x8", *PPO, "overlap=true").stages
    assert (stage.placement.trainers, stage.placement.rollout_workers, stage.placement.separate) == (32, 32, True)
    assert stage.memory.gpu_gb == pytest.approx(3 + max(stage.memory.trainer_gb, stage.memory.rollout_gb))


def test_disk_has_the_download_and_two_checkpoints():
    two, one = (
        planned("sft", "one-node", *GIVEN, "trainer.zero_stage=3", f"data.limit={rows}").stages[0]
        for rows in (801, 800)
    )
    assert two.memory.disk_gb == pytest.approx(SEVEN_GB * (1 + 2 * 6))
    assert one.memory.disk_gb == pytest.approx(SEVEN_GB * (1 + 6 + 1))  # Its only checkpoint, and the new model.


def test_disk_adds_up_over_stages():
    stages = {stage.name: stage for stage in planned("constitutional", "one-node").stages}
    scorer = SEVEN_GB - 2 * 32000 * 4096 / GB
    # The download, sft, ppo and its 4 snapshots, and the reward model. Records are the rest.
    assert stages["evaluate"].memory.disk_gb == pytest.approx(7 * SEVEN_GB + scorer, abs=1)


def test_rows_follow_the_settings(tmp_path):
    (tmp_path / "p.jsonl").write_text('"a"\n\n' * 30)
    (tmp_path / "p.csv").write_text("prompt\n" + '"a\nb"\n' * 7)
    data = [f"stages.revise.data={tmp_path}/p.jsonl", f"stages.helpful.data={tmp_path}/p.csv"]
    made = planned("constitutional", "one-node", *data, "stages.pairs.data.limit=10", "stages.pairs.n=6")
    rows = {stage.name: stage.rows for stage in made.stages}
    assert [rows[name] for name in ("revise", "helpful", "sft", "pairs", "label")] == [30, 7, round(14 / 0.27), 10, 30]
    assert any("Anthropic/hh-rlhf was not counted" in line for line in made.assumptions)


@pytest.mark.parametrize(
    ("name", "cluster", "overrides", "problem", "remedy"),
    [
        ("ppo", "one-node", PPO, "on a GPU", "stages.ppo.trainer.zero_stage=3"),
        ("sft", "one-gpu", GIVEN, "on a GPU", "stages.sft.trainer.lora=true"),
        ("dromedary", "one-node", [], "on a GPU", "rollout.engine=vllm"),
        ("constitutional-70b", "h100-8x8", ["cluster.nodes=2"], "on a GPU", "trainer.offload=optimizer"),
        ("sft", "one-node", [*GIVEN, "stages.sft.trainer.workers=9"], "9 trainers need 9 GPUs", "trainer.workers=null"),
        ("sft", "one-gpu", [*GIVEN, "trainer.offload=all"], "of a node's memory", "cluster.nodes=2"),
        ("ppo", "h100-8x8", [*PPO, "cluster.disk_gb=400"], "of disk", "stages.ppo.snapshots=0"),
        ("generate", "h100-8x8", [*GIVEN, "rollout.tensor_parallel=3"], "32 heads", "rollout.tensor_parallel=null"),
    ],
)
def test_every_remedy_that_is_offered_works(name, cluster, overrides, problem, remedy):
    made = planned(name, cluster, *overrides)
    assert not made.fits
    assert any(problem in line and remedy in line for line in made.problems), made.problems
    for place, stage in enumerate(made.stages):
        for options in (own.partition("It fits with ")[2] for own in stage.problems):
            for option in options.split(" or with "):
                assert planned(name, cluster, *overrides, *option.split()).stages[place].fits


def test_with_no_remedy_the_hardware_that_it_needs_is_named():
    (problem,) = planned("generate", "one-gpu", *GIVEN, "cluster.gpu.memory_gb=12").problems
    (needed,) = re.findall(r"a smaller model, or hardware with (\S+)", problem)
    assert planned("generate", "one-gpu", *GIVEN, needed).fits


def test_with_no_gpus_everything_is_in_host_memory():
    laptop = ["cluster.gpus_per_node=0", "cluster.memory_gb=null"]
    made = planned("sft", "one-gpu", *GIVEN, *laptop)
    memory = made.stages[0].memory
    assert (made.fits, memory.gpu_gb, memory.gpu_limit_gb) == (True, 0, None)
    assert memory.host_gb > 8 * SEVEN_GB  # Weights, gradients and two moments, in float32.
    assert not planned("sft", "one-gpu", *GIVEN, laptop[0], "cluster.memory_gb=64").fits


def test_a_served_model_takes_no_memory():
    (stage,) = planned("generate", "one-gpu", "model=api:big", "api=http://localhost:1/v1", "data=org/data").stages
    assert (stage.fits, stage.memory.rollout_gb) == (True, 0)


@pytest.mark.parametrize("name", ["nobody/no-such-model", "/no/such/folder"])
def test_a_model_with_no_shape_is_an_error(name):
    with pytest.raises(CharterError, match=r"under 'shapes'.*charter fetch"):
        planned("sft", "one-gpu", f"model={name}", "data=org/data")


def test_a_shape_is_read_from_a_folder_or_the_hubs_cache(tmp_path, monkeypatch):
    repository = tmp_path / "models--org--scorer"
    (folder := repository / "snapshots/abc").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("abc")
    config = {"n_layer": 2, "n_embd": 8, "n_head": 2, "vocab_size": 9, "model_type": "gpt2"}
    (folder / "config.json").write_text(json.dumps(config | {"architectures": ["GPT2ForSequenceClassification"]}))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert read_shape(folder).parameters == 2 * 12 * 8 * 8 + 9 * 8
    local, cached = (planned("audit", "one-node", f"model={name}") for name in (folder, "org/scorer"))
    assert local == cached
    assert (local.stages[0].placement.trainers, local.stages[0].placement.rollout_workers) == (8, 0)


def test_a_short_time_limit_means_several_jobs_and_a_warning():
    made = planned("constitutional-70b", "h100-8x8", "cluster.time=60", "cluster.save_minutes=1")
    ppo = next(stage for stage in made.stages if stage.name == "ppo")
    assert ppo.time.low_jobs == -(-ppo.time.low_seconds // (59 * 60)) > 1
    assert made.fits
    assert "cluster.save_minutes" in ppo.warnings[0]
    assert f"ppo: It takes {ppo.time.low_jobs} to {ppo.time.high_jobs} jobs" in describe(made)


def test_the_description_fits_a_terminal_and_ends_on_the_verdict():
    lines = describe(planned("constitutional-70b", "one-node", "stages.sft.trainer.workers=9")).splitlines()
    assert max(map(len, lines)) <= 100
    assert lines[-1].startswith("Does not fit: revise, helpful, sft")


def test_a_folder_of_text_can_be_planned_for_pretraining(tmp_path):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/book.txt").write_text("a" * 2048 * 200)
    (stage,) = planned("pretrain", "one-gpu", f"data={tmp_path / 'corpus'}").stages
    assert (stage.fits, stage.rows) == (True, 200)


def test_plan_gives_json_and_exits_with_the_remedy_when_a_stage_cannot_fit(tmp_path):
    project = Project(tmp_path)
    assert '"fits": true' in project.run("plan", "dromedary", "--cluster", "h100-8x8", "--json")[0].splitlines()[1]
    assert "rollout.engine=vllm" in project.fail("plan", "dromedary", "rollout.engine=native", "--cluster", "h100-8x8")
