"""The `charter` command."""

import logging
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

import charter

app = typer.Typer(
    help="Align a language model to written principles.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Recipe = Annotated[str, typer.Argument(help="A YAML file, a shipped recipe such as demo, or a stage kind.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Settings.")]


@app.command()
def run(
    recipe: Recipe,
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(help="The run folder.  [default: runs/RECIPE]")] = None,
    until: Annotated[str | None, typer.Option(metavar="STAGE", help="Stop after this stage.")] = None,
) -> None:
    """Run a recipe. The same command again resumes it."""
    from charter.launch.closing_words import closing_words

    for line in closing_words(charter.run(recipe, overrides or (), out=out, until=until), until):
        print(line)


@app.command()
def preview(
    recipe: Recipe, overrides: Overrides = None, n: Annotated[int, typer.Option("-n", help="Prompts to show.")] = 8
) -> None:
    """Show a few critiques, revisions and verdicts, training nothing."""
    for paragraph in charter.preview(recipe, overrides or (), n=n):
        print(paragraph, flush=True)


@app.command()
def report(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]) -> None:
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
