"""format_1/ is a project with a run folder as the first release wrote it. It is never regenerated."""

import shutil
from pathlib import Path

from charter.data_prep.records import derive_seed
from charter.launch.folder.run_folder import RunFolder
from charter.launch.inputs import Inputs
from charter.launch.recipe import load_recipe


def test_every_stage_of_a_format_1_run_is_still_reused(tmp_path):
    project = shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "project")
    recipe, folder = load_recipe(str(project / "r.yaml")), RunFolder(project / "run")
    inputs = Inputs(recipe, folder.path)
    inputs.fetch(list(recipe.stages))
    assert list(folder.recipe()["stages"]) == [name for name, stage in recipe.stages.items() if stage.kind != "audit"]
    with folder.claim(recipe):
        for name, stage in recipe.stages.items():
            folder.open_stage(name, stage, inputs.of(stage).digests)
    assert not (folder.path / "superseded").exists()


def test_seeds_are_those_that_stored_runs_resume_with():
    assert derive_seed(0, "generate", "id", 0) == 7983201866778746118
