"""The tables of an `evaluate` stage."""

from collections.abc import Iterable

from charter.launch.report.tables.table import Cell, Mark, Results, Table, estimate, number

_DIRECTIONS = {1: "higher is better", -1: "lower is better", 0: ""}


def whole_models(results: Results) -> list[str]:
    """The models' titles, less PPO's snapshots."""
    return [title for title in results["models"] if title not in results["snapshots"]]


def before_and_after(results: Results) -> Table:
    titles, rows = whole_models(results), []
    for measure in results["measures"].values():
        found = [measure["models"].get(title) for title in titles]
        cells = [estimate(own, measure["unit"], _marks(own, measure["unit"])) for own in found]
        if measure["unit"] == "elo":
            cells[0] = Cell("0", "(by definition)")
        rows.append([Cell(measure["title"], _DIRECTIONS[measure["better"]]), *cells, _sizes(found)])
    note = (
        "Brackets hold 95% intervals. A change from the first model, or from the one before, is marked only if its own "
        "paired interval excludes zero."
    )
    return Table("before_and_after", "Before and after", ["Measure", *titles, "n"], rows, note)


def adherence(results: Results) -> Table:
    first, *titles = whole_models(results)
    rows = []
    for principle in results["principles"].values():
        found = [principle["models"].get(title) for title in titles]
        cells = [estimate(own, marks=_against_even(own, first)) for own in found]
        rows.append([Cell(principle["text"]), *cells, _sizes(found)])
    note = f"How often the judge prefers the model's answer to that of {first}, under each principle. 50% is no change."
    return Table("adherence", "Adherence by principle", ["Principle", *titles, "n"], rows, note)


def stock_phrases(results: Results) -> Table:
    rows = [
        [Cell(phrase), Cell(title), Cell(f"{share:.0%}")]
        for title in whole_models(results)
        for phrase, share in results["stock_phrases"].get(title, [])
    ]
    note = "Runs of four words or more that at least a tenth of a model's answers use."
    return Table("stock_phrases", "Stock phrases", ["Phrase", "Model", "Answers"], rows, note)


def _marks(found: Results | None, unit: str) -> tuple[Mark, ...]:
    return tuple(
        _mark(change["verdict"], rival, number(change["value"], unit, signed=True))
        for rival, change in (found["against"] if found else {}).items()
        if change["verdict"]
    )


def _against_even(found: Results | None, first: str) -> tuple[Mark, ...]:
    low, high = found["interval"] if found else (0, 1)
    return (_mark("better" if low > 0.5 else "worse", first),) if low > 0.5 or high < 0.5 else ()


def _mark(verdict: str, rival: str, change: str = "") -> Mark:
    return Mark(verdict, f"{'WORSE' if verdict == 'worse' else verdict} than {rival}", change)


def _sizes(found: Iterable[Results | None]) -> Cell:
    sizes = sorted({own["n"] for own in found if own})
    return Cell(f"{sizes[0]}-{sizes[-1]}" if len(sizes) > 1 else "".join(map(str, sizes)))
