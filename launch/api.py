"""What `import charter` offers. Heavy libraries are imported on first use, so that the command line starts fast."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from charter.data_prep.errors import CharterError
from charter.launch import privacy

if TYPE_CHECKING:
    from charter.launch.conversation import Conversation
    from charter.launch.run_folder import RunFolder


def run(
    recipe: str | Path, overrides: Sequence[str] = (), *, out: str | Path | None = None, until: str | None = None
) -> "RunFolder":
    """Run or resume a recipe: a YAML file, a shipped recipe's name or a stage kind, with "key=value" overrides."""
    privacy.keep_quiet()
    from charter.launch.pipeline import run_recipe
    from charter.launch.recipe import load_recipe

    loaded = load_recipe(str(recipe), overrides)
    return run_recipe(loaded, Path(out or Path("runs", Path(recipe).stem)).expanduser(), until)


def preview(recipe: str | Path, overrides: Sequence[str] = (), *, n: int = 8) -> Iterator[str]:
    """Paragraphs that show a recipe's critiques, revisions and verdicts on `n` prompts. Nothing is trained."""
    privacy.keep_quiet()
    from charter.launch.recipe import load_recipe

    if n < 1:
        raise CharterError("'n' must be at least 1.")
    loaded = load_recipe(str(recipe), overrides)
    from charter.launch.preview import preview

    return preview(loaded, n)


def report(folder: str | Path) -> Path:
    """Write a run folder's report.html again, and return its path."""
    from charter.launch.report import write_report
    from charter.launch.run_folder import RunFolder

    return write_report(RunFolder(Path(folder).expanduser()))


def chat(model: str | Path, *, temperature: float = 0.3, max_new_tokens: int = 256, seed: int = 0) -> "Conversation":
    """Start a conversation with a model folder, a Hub model, or the last policy that a run folder holds."""
    privacy.keep_quiet()
    from charter.launch.conversation import Conversation

    return Conversation(str(model), temperature, max_new_tokens, seed)
