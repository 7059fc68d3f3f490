import pytest

from charter.configs import shipped
from charter.data_prep.errors import CharterError
from charter.launch.folder.run_folder import RunFolder
from charter.launch.recipe import load_recipe


@pytest.mark.parametrize("name", shipped("recipes"))
def test_every_shipped_recipe_loads_and_is_gated(name, monkeypatch, tmp_path):
    monkeypatch.setenv("CHARTER_DATA", str(tmp_path))
    recipe = load_recipe(name)
    kinds = {stage.kind for stage in recipe.stages.values()}
    self_align, rl = "self_instruct red_team self_align generate sft", "audit reward ppo"
    expected = {
        "constitutional-dpo": "revise generate sft label audit dpo",
        "dromedary-rlaif": f"{self_align} label {rl}",
        "dromedary": self_align,
        "from-scratch": f"pretrain {rl}",
        "rlhf": f"sft generate {rl}",
        "": f"revise generate sft label {rl}",
    }
    assert kinds == {*next(own for start, own in expected.items() if name.startswith(start)).split(), "evaluate"}
    assert recipe.audits.mode == "gate"


def test_the_70b_recipe_has_the_7b_ones_stages():
    def without_rates(name):
        stages = load_recipe(name, ["model=m"]).stages
        return {name: stage.model_dump(exclude={"trainer": {"lr"}}) for name, stage in stages.items()}

    assert without_rates("constitutional-70b") == without_rates("constitutional")


def test_a_shapes_name_may_have_dots_and_survives_a_run(tmp_path):
    added = 'shapes={"org/Model-v0.2": {layers: 2, width: 8, heads: 2, vocabulary: 9}}'
    recipe = load_recipe("constitutional", [added])
    with RunFolder(tmp_path).claim(recipe):
        saved = load_recipe(str(tmp_path / "recipe.yaml"))
    assert list(saved.shapes) == ["mistralai/Mistral-7B-Instruct-v0.1", "org/Model-v0.2"]
    assert saved.shapes == recipe.shapes


def test_stages_inherit_what_they_do_not_set():
    recipe = load_recipe("constitutional", ["model=my/model", "stages.ppo.kl_coef=0.1", "trainer.workers=4"])
    sft, ppo = recipe.stages["sft"], recipe.stages["ppo"]
    assert (sft.model, sft.trainer.workers, sft.trainer.batch_size) == ("my/model", 4, 1024)
    assert (ppo.model, ppo.kl_coef, ppo.critic_trainer.zero_stage) == ("sft", 0.1, 3)


def test_an_override_reaches_into_a_list():
    recipe = load_recipe("constitutional", ["stages.sft.data.0.share=0.5"])
    assert [source.share for source in recipe.stages["sft"].data] == [0.5, 0.27]


@pytest.mark.parametrize("order", [1, -1])
def test_a_name_and_the_keys_beside_it_are_both_kept(order):
    overrides = ["critic=a/c", "critic.trainer.lr=0.5", "wandb=online", "wandb.project=p"][::order]
    recipe = load_recipe("ppo", ["model=m", "reward_model=r", "data=d", "data.limit=3", *overrides])
    ppo = recipe.stages["ppo"]
    assert (ppo.critic.model, ppo.critic_trainer.lr, ppo.data[0].source, ppo.data[0].limit) == ("a/c", 0.5, "d", 3)
    assert (recipe.wandb.mode, recipe.wandb.project) == ("online", "p")


def test_a_stage_kind_is_a_recipe_of_one_stage():
    recipe = load_recipe("sft", ["model=m", "data=d.jsonl", "max_length=9", "trainer.lora.rank=4", "wandb=disabled"])
    (stage,) = recipe.stages.values()
    assert (stage.kind, stage.max_length, stage.trainer.lora.rank, recipe.wandb.mode) == ("sft", 9, 4, "disabled")


def test_paths_are_relative_to_where_they_were_written(tmp_path, monkeypatch):
    for folder in ("project", "elsewhere"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "d.jsonl").touch()
    (tmp_path / "project/r.yaml").write_text("\ufeffmodel: m\r\nstages:\r\n  sft: {data: d.jsonl}\r\n")
    monkeypatch.chdir(tmp_path / "elsewhere")
    for overrides, folder in [([], "project"), (["stages.sft.data=d.jsonl"], "elsewhere")]:
        (source,) = load_recipe("../project/r.yaml", overrides).stages["sft"].data
        assert source.source == str(tmp_path / folder / "d.jsonl")


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("dmeo", [], "Did you mean 'demo'?"),
        ("demo", ["stages.ppo.kl_coeff=1"], "stages.ppo: Unknown key 'kl_coeff'. Did you mean 'kl_coef'?"),
        ("demo", ["modle=x"], "Unknown key 'modle'. Did you mean 'model'?"),
        ("demo", ["stages.ppo.trainer.lr=-1"], "stages.ppo.trainer.lr: Input should be greater than 0"),
        ("constitutional", ["stages.ppo.critic.trainer.lrr=1"], "Did you mean 'lr'?"),
        ("demo", ["stages.sft.model=ppo"], "stages.sft.model: 'ppo' must be an earlier stage."),
        ("demo", ["stages.reward.data=sft"], "stages.reward.data: the stage 'sft' makes a model."),
        ("demo", ["stages.pop.steps=1"], "stages.pop: 'pop' is not a stage kind."),
        ("demo", ["trainer.lr=1"], "Every stage sets its own 'trainer.lr'. Set one, such as stages.sft.trainer.lr."),
        ("demo", ["steps"], "Write it as key=value."),
        ("demo", ["model=${nothing}"], "'nothing' not found"),
        ("sft", ["model=m"], "data: Field required"),
        ("sft", ["model=m", "data=d", "trainer.offload=all", "trainer.zero_stage=2"], "needs zero_stage=3"),
        ("sft", ["model=m", "data=d", "constitution=c"], "No stage of this recipe takes 'constitution'."),
    ],
)
def test_a_bad_setting_is_named(name, overrides, message):
    with pytest.raises(CharterError) as error:
        load_recipe(name, overrides)
    assert message in str(error.value)


def test_an_evaluations_judge_can_be_taken_away():
    given = ["model=m", "data=d", "compare.other=n", "judge={model: j, mode: contrast}"]
    assert load_recipe("evaluate", [*given, "judge=null"]).stages["evaluate"].judge is None


def test_a_recipe_may_be_pasted_with_its_markdown_fence(tmp_path):
    (tmp_path / "r.yaml").write_text("```yaml\nmodel: m\nstages:\n  sft: {data: d}\n```\n")
    assert load_recipe(str(tmp_path / "r.yaml")).stages["sft"].model == "m"
