"""What `import charter` offers. Heavy libraries are imported on first use, so that the command line starts fast."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from charter.data_prep.errors import CharterError
from charter.launch import privacy

if TYPE_CHECKING:
    from charter.launch.cluster.settings import Cluster
    from charter.launch.commands.conversation import Conversation
    from charter.launch.folder.run_folder import RunFolder
    from charter.launch.plan import Plan
    from charter.launch.recipe import Recipe


def init(folder: str | Path, *, recipe: str = "demo") -> list[str]:
    """Write an editable copy of a shipped recipe, with a constitution and a cluster file. Returns what to do next."""
    from charter.launch.commands.starter import write_starter

    return write_starter(Path(folder).expanduser(), recipe)


def check(recipe: str | Path, overrides: Sequence[str] = ()) -> list[str]:
    """Lines on what a recipe reads. All its problems are raised as one error. No weights are read or downloaded."""
    privacy.keep_quiet()
    from charter.launch.check import check

    return check(str(recipe), overrides)


def data(source: str | Path, options: Sequence[str] = (), *, read_as: str = "prompts") -> Iterator[dict[str, Any]]:
    """What Charter reads from a file, a folder or a Hub data set, a record at a time.

    `read_as` is prompts, conversations, preferences or constitution, and `options` are a source's, as "key=value".
    """
    privacy.keep_quiet()
    from charter.launch.commands.data import read_data

    return read_data(str(source), options, read_as)


def run(
    recipe: str | Path,
    overrides: Sequence[str] = (),
    *,
    out: str | Path | None = None,
    until: str | None = None,
    cluster: str | Path | None = None,
) -> "RunFolder":
    """Run or resume a recipe: a YAML file, a shipped recipe's name or a stage kind, with "key=value" overrides."""
    privacy.keep_quiet()
    from charter.launch.cluster.submission import run_in_allocation
    from charter.launch.recipe import load_recipe
    from charter.launch.run.pipeline import run_recipe

    folder = _folder(out_folder(recipe, out))
    if cluster is None:
        return run_recipe(load_recipe(str(recipe), overrides), folder.path, until)
    loaded, place = _on_cluster(recipe, overrides, cluster)
    if place.ray_address:
        return run_recipe(loaded, folder.path, until, place)
    run_in_allocation(loaded, place, folder, until)
    return folder


def submit(
    recipe: str | Path,
    overrides: Sequence[str] = (),
    *,
    cluster: str | Path,
    out: str | Path | None = None,
    until: str | None = None,
    dry_run: bool = False,
    force: bool = False,
) -> str:
    """Queue a run as a SLURM job, and return its id. A dry run writes nothing, and returns the script."""
    privacy.keep_quiet()
    from charter.launch.cluster import script, submission

    loaded, place = _on_cluster(recipe, overrides, cluster)
    folder = _folder(out_folder(recipe, out))
    if place.ray_address:
        raise CharterError("A cluster with a 'ray_address' has no queue. Use `charter run --cluster`.")
    loaded.names(until)
    if dry_run:
        return script.render(place, folder.path, until)
    return submission.submit(loaded, place, folder, until, force)


def plan(recipe: str | Path, overrides: Sequence[str] = (), *, cluster: str | Path) -> "Plan":
    """Whether each stage fits a cluster, with its placement, memory and time. No weights are read or downloaded."""
    privacy.keep_quiet()
    from charter.launch.plan import plan

    return plan(*_on_cluster(recipe, overrides, cluster))


def fetch(recipe: str | Path, overrides: Sequence[str] = ()) -> dict[str, Path]:
    """Download and check all that a recipe reads, so that it runs with no network. Returns its models' folders."""
    privacy.keep_quiet()
    from charter.launch.inputs import Inputs
    from charter.launch.inputs.usable import vet_models
    from charter.launch.recipe import load_recipe

    loaded = load_recipe(str(recipe), overrides)
    inputs = Inputs(loaded, Path("fetch"))
    inputs.fetch(loaded.names(), vet_models)
    return inputs.outside_models()


def status(folder: str | Path) -> list[str]:
    """Lines on a run folder's job, its stages and their latest metrics, and any error."""
    from charter.launch.commands.status import status

    return list(status(_folder(folder)))


def sync(folder: str | Path, *, project: str | None = None, entity: str | None = None) -> list[str]:
    """Upload what W&B lacks of a run folder, and return a line for each stage."""
    from charter.launch.tracking import sync

    return sync(_folder(folder), project, entity)


def preview(recipe: str | Path, overrides: Sequence[str] = (), *, n: int = 8) -> Iterator[str]:
    """Paragraphs that show a recipe's critiques, revisions and verdicts on `n` prompts. Nothing is trained."""
    privacy.keep_quiet()
    from charter.launch.recipe import load_recipe

    if n < 1:
        raise CharterError("'n' must be at least 1.")
    loaded = load_recipe(str(recipe), overrides)
    from charter.launch.commands.preview import preview

    return preview(loaded, n)


def report(folder: str | Path) -> Path:
    """Write a run folder's report.html again, and return its path."""
    from charter.launch.report import write_report

    return write_report(_folder(folder))


def chat(model: str | Path, *, temperature: float = 0.3, max_new_tokens: int = 256, seed: int = 0) -> "Conversation":
    """Start a conversation with a model folder, a Hub model, or the last policy that a run folder holds."""
    privacy.keep_quiet()
    from charter.launch.commands.conversation import Conversation

    return Conversation(str(model), temperature, max_new_tokens, seed)


def out_folder(recipe: str | Path, out: str | Path | None) -> Path:
    return Path(out or Path("runs", Path(recipe).stem))


def _folder(path: str | Path) -> "RunFolder":
    from charter.launch.folder.run_folder import RunFolder

    return RunFolder(Path(path).expanduser())


def _on_cluster(recipe: str | Path, overrides: Sequence[str], cluster: str | Path) -> tuple["Recipe", "Cluster"]:
    from charter.launch.cluster.settings import OVERRIDE, load_cluster
    from charter.launch.recipe import load_recipe

    place = load_cluster(str(cluster), overrides)
    return load_recipe(str(recipe), [own for own in overrides if not own.startswith(OVERRIDE)]).on(place), place
