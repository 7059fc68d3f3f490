import re
import shlex
from pathlib import Path

import pytest

from charter.launch.audits import AuditPolicy
from charter.launch.cluster.settings import Cluster, Gpu, load_cluster
from charter.launch.recipe import KINDS, WandbSettings, load_recipe
from charter.training.settings import ApiSettings, GuardSettings, RolloutSettings, TrainerSettings

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text()


def test_every_setting_is_in_the_manual():
    keys = {key for stage in KINDS.values() for key in stage.model_fields} - {"trainer"}
    blocks = {"trainer": TrainerSettings, "rollout": RolloutSettings, "wandb": WandbSettings, "audits": AuditPolicy}
    for block, settings in (blocks | {"api": ApiSettings, "guard": GuardSettings}).items():
        keys |= {f"{block}.{key}" for key in settings.model_fields}
    text = (ROOT / "docs/settings.md").read_text()
    linked = "".join((ROOT / "docs" / page).read_text() for page in ("api.md", "constitutional-ai.md"))
    assert keys - set(re.findall(r"`([\w.]+)`", text)) - set(re.findall(r"`((?:api|guard)\.\w+)", linked)) == set()


@pytest.mark.parametrize("command", re.findall(r"^charter run (.*)", README, re.MULTILINE))
def test_the_readmes_commands_have_valid_settings(command):
    recipe, *overrides = shlex.split(command)
    assert load_recipe(recipe, overrides).stages


def test_the_manuals_recipe_is_valid(tmp_path):
    (tmp_path / "r.yaml").write_text(re.search(r"```yaml(.*?)```", (ROOT / "docs/running.md").read_text(), re.S)[1])
    assert load_recipe(str(tmp_path / "r.yaml")).stages["sft"].trainer.lora.rank == 16


def test_the_cluster_page_has_every_key_and_a_valid_file(tmp_path):
    text = (ROOT / "docs/cluster.md").read_text()
    keys = {*Cluster.model_fields, *(f"gpu.{key}" for key in Gpu.model_fields)} - {"gpu"}
    assert keys - set(re.findall(r"`([\w.]+)`", text)) == set()
    (tmp_path / "c.yaml").write_text(re.search(r"```yaml(.*?)```", text, re.S)[1])
    assert load_cluster(str(tmp_path / "c.yaml")).seconds == 12 * 3600


def test_ci_runs_the_readmes_test_command():
    assert re.search(r"^.*pytest$", README, re.MULTILINE)[0] in (ROOT / ".ci/run").read_text()
