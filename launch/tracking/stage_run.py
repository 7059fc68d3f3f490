"""A stage's W&B run, opened where the server left off. Both a job and a sync write through it."""

import io
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from charter.launch.recipe import WandbSettings
from charter.launch.report.exhibits import Exhibits
from charter.launch.report.plots.curves import sectioned
from charter.launch.tracking.identity import Identity
from charter.launch.tracking.summary import without_quotes


class StageRun:
    def __init__(
        self,
        settings: WandbSettings,
        identity: Identity,
        name: str,
        config: Mapping[str, Any],
        root: Path,
        seconds: float,
    ) -> None:
        """W&B's files go in `root`/wandb. Opening and finishing each raise after `seconds`."""
        import wandb

        self._kind = config["kind"]
        self._run = wandb.init(
            project=settings.project,
            entity=settings.entity,
            mode=settings.mode,
            id=identity.id,
            # An offline piece has the whole curve. If it asked to resume, `wandb sync` would append it to an older one.
            resume="allow" if settings.mode == "online" else None,
            group=identity.group,
            name=name,
            job_type=self._kind,
            config=dict(config),
            dir=root,
            reinit="create_new",
            # Send the settings and the metrics: not the console, the code, the command line or the machine's details.
            settings=wandb.Settings(
                silent=True,
                console="off",
                disable_git=True,
                save_code=False,
                x_disable_meta=True,
                x_disable_stats=True,
                x_disable_machine_info=True,
                x_save_requirements=False,
                init_timeout=seconds,
                finish_timeout=seconds,
                finish_timeout_raises=True,
            ),
        )
        self._run.define_metric("*", step_metric="step")
        self._run.define_metric("time", hidden=True)
        self._next_step = self._run.step

    @property
    def piece(self) -> Path:
        """The folder in which W&B keeps this attempt."""
        return Path(self._run.sync_dir)

    def log(self, line: Mapping[str, float]) -> None:
        """W&B's step is the stage's own, so its last step says which lines it has already."""
        if (step := int(line["step"])) >= self._next_step:
            self._run.log({sectioned(self._kind, name): value for name, value in line.items()}, step=step, commit=True)
            self._next_step = step + 1

    def show(self, media: Mapping[str, Any]) -> None:
        if media:
            self._run.log(dict(media), step=self._next_step, commit=True)
            self._next_step += 1

    def finish(self, summary: Mapping[str, Any]) -> None:
        self._run.summary.update(without_quotes(summary))
        if summary["status"] not in ("done", "failed"):
            self._run.mark_preempting()  # Without this, a stage that will go on would show as failed.
        self._run.finish(exit_code=int(summary["status"] != "done"))

    def abandon(self) -> None:
        """End the run after an error, which is the one worth reporting. Does nothing if it is finished."""
        with suppress(Exception):
            self._run.finish(exit_code=1)


def media(kind: str, exhibits: Exhibits) -> dict[str, Any]:
    """A stage's tables and plots, by their names in W&B."""
    import wandb
    from PIL import Image

    section = {"evaluate": "evaluation", "audit": "audit"}.get(kind, "data")
    named: dict[str, Any] = {}
    for key, table in exhibits.tables.items():
        cells = [[str(cell) for cell in row] for row in table.rows]
        named[f"{section}/{key}"] = wandb.Table(columns=[*table.columns], data=cells)
    for key, plot in exhibits.plots.items():
        caption = f"{plot.title}. {plot.note}"
        named[f"{section}/{key}_plot"] = wandb.Image(Image.open(io.BytesIO(plot.png)), caption=caption)
    return named
