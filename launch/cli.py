"""The `charter` command."""

import json
import logging
import os
import shlex
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

import charter
from charter.launch.api import out_folder

app = typer.Typer(
    help="Align a language model to written principles.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Recipe = Annotated[str, typer.Argument(help="A YAML file, a shipped recipe such as demo, or a stage kind.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings.")]
Out = Annotated[Path | None, typer.Option(help="The run folder.  [default: runs/RECIPE]")]
Until = Annotated[str | None, typer.Option(metavar="STAGE", help="Stop after this stage.")]
Cluster = Annotated[str, typer.Option(metavar="FILE", help="A cluster file, or a shipped one such as h100-8x8.")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the files.")],
    recipe: Annotated[str, typer.Option(metavar="NAME", help="The shipped recipe to start from.")] = "demo",
) -> None:
    """Write a recipe, a constitution and a cluster file to edit."""
    print(*charter.init(folder, recipe=recipe), sep="\n")


@app.command()
def check(recipe: Recipe, overrides: Overrides = None) -> None:
    """Find a recipe's problems at once, loading no weights."""
    print(*charter.check(recipe, overrides or ()), sep="\n")


@app.command()
def data(
    source: Annotated[str, typer.Argument(metavar="FILE", help="A file, a folder, a Hub data set or charter:NAME.")],
    options: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Such as split=test, columns.prompt=NAME or labels.first=1."),
    ] = None,
    read_as: Annotated[
        str, typer.Option("--as", metavar="KIND", help="prompts, conversations, preferences or constitution.")
    ] = "prompts",
) -> None:
    """Print what Charter reads from a file, as JSON Lines."""
    try:
        for row in charter.data(source, options or (), read_as=read_as):
            sys.stdout.buffer.write(f"{json.dumps(row, ensure_ascii=False)}\n".encode())
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # The reader has all that it wants. Python would flush again on exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@app.command()
def run(
    recipe: Recipe,
    overrides: Overrides = None,
    out: Out = None,
    until: Until = None,
    cluster: Annotated[str | None, typer.Option(metavar="FILE", help="Run inside salloc, or on a running Ray.")] = None,
) -> None:
    """Run a recipe. The same command again resumes it."""
    from charter.launch.commands.closing_words import closing_words

    for line in closing_words(charter.run(recipe, overrides or (), out=out, until=until, cluster=cluster), until):
        print(line)


@app.command()
def plan(
    recipe: Recipe,
    cluster: Cluster,
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the plan as JSON.")] = False,
) -> None:
    """Say whether each stage fits a cluster, and how long it may take."""
    from charter.launch.plan import describe

    planned = charter.plan(recipe, overrides or (), cluster=cluster)
    print(planned.model_dump_json(indent=2) if as_json else describe(planned))
    if not planned.fits:
        raise charter.CharterError("\n".join(planned.problems))


@app.command()
def fetch(recipe: Recipe, overrides: Overrides = None) -> None:
    """Download a recipe's models and data, for nodes with no internet."""
    for name, path in charter.fetch(recipe, overrides or ()).items():
        print(f"{name} is in {path}")
    print("The recipe needs nothing more from the network.")


@app.command()
def submit(
    recipe: Recipe,
    cluster: Cluster,
    overrides: Overrides = None,
    out: Out = None,
    until: Until = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the sbatch script, and do nothing.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Submit even if `charter plan` says it cannot fit.")] = False,
) -> None:
    """Queue a recipe as a SLURM job. The same command again resumes it."""
    out = out_folder(recipe, out)
    job = charter.submit(recipe, overrides or (), cluster=cluster, out=out, until=until, dry_run=dry_run, force=force)
    print(job.rstrip() if dry_run else f"Submitted job {job}. Follow it: charter status {shlex.quote(str(out))}")


@app.command()
def status(folder: Folder) -> None:
    """Show a run's job, stages and latest metrics, and why it failed if it did."""
    print(*charter.status(folder), sep="\n")


@app.command()
def sync(
    folder: Folder,
    project: Annotated[str | None, typer.Option(help="[default: the run's wandb.project]")] = None,
    entity: Annotated[str | None, typer.Option(help="[default: the run's wandb.entity]")] = None,
) -> None:
    """Upload a run to W&B. It is safe to repeat, and while the job runs."""
    print(*charter.sync(folder, project=project, entity=entity), sep="\n")


@app.command(hidden=True)
def node(meeting: Path, until: Until = None) -> None:
    """What a job's script runs on each node."""
    from charter.launch.cluster.job import take_part
    from charter.launch.cluster.meeting import Meeting

    take_part(Meeting(meeting), until)


@app.command()
def preview(
    recipe: Recipe, overrides: Overrides = None, n: Annotated[int, typer.Option("-n", help="Prompts to show.")] = 8
) -> None:
    """Show a few critiques, revisions and verdicts, training nothing."""
    for paragraph in charter.preview(recipe, overrides or (), n=n):
        print(paragraph, flush=True)


@app.command()
def report(folder: Folder) -> None:
    """Write a run's report.html again, and print its path."""
    print(charter.report(folder))


@app.command()
def chat(
    model: Annotated[str, typer.Argument(help="A model folder, a run folder or a Hub model.")],
    prompt: Annotated[str | None, typer.Option(help="Answer this, and exit.")] = None,
    temperature: Annotated[float, typer.Option(help="0 always takes the likeliest token.")] = 0.3,
    max_new_tokens: int = 256,
    seed: int = 0,
) -> None:
    """Talk to a model. Ctrl-D ends the conversation."""
    conversation = charter.chat(model, temperature=temperature, max_new_tokens=max_new_tokens, seed=seed)
    if prompt is not None:
        print(conversation.say(prompt))
        return
    while True:
        try:
            text = input("> " if sys.stdin.isatty() else "").strip()
        except EOFError:
            return
        if text:
            print(conversation.say(text), flush=True)


def main() -> None:
    from charter.launch.console import ConsoleHandler, console

    log = logging.getLogger("charter")
    log.addHandler(ConsoleHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    # Unwind on these as on Ctrl-C, so that the workers are stopped.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    try:
        app()
    except (charter.CharterError, OSError) as error:
        console.print(f"Error: {error}", style="red")
        sys.exit(1)
