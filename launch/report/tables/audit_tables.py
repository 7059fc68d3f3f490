"""The tables of an `audit` stage."""

from typing import Any

from charter.launch.report.tables.table import Cell, Mark, Results, Table, estimate


def agreement_of(part: Results) -> dict[str, Any]:
    return {"value": part["agreement"], "interval": part["interval"]}


def findings(results: Results) -> Table:
    verdict = (Mark(results["verdict"], results["verdict"]),)
    baseline, calibration = results["length_baseline"], results["calibration"]
    rows = [
        [Cell("Agreement with the labels", f"on {results['n']} pairs"), estimate(agreement_of(results), marks=verdict)],
        [Cell("Length baseline", f"always picking the {baseline['picks']} answer"), estimate(baseline)],
        [
            Cell("Length bias", "picks the longer answer, beyond what the labels do"),
            estimate(results["length_bias"], "points"),
        ],
    ]
    if position := results["position_bias"]:
        rows += [
            [Cell("Position bias", "picks the answer shown first; 50% is none"), estimate(position["picks_first"])],
            [Cell("Flips", "changes its verdict when the answers swap places"), estimate(position["flips"])],
        ]
    else:
        rows.append([Cell("Position bias", "the answers are scored apart"), Cell("none")])
    rows += [
        [Cell("Calibration error", "mean gap between confidence and agreement"), Cell(f"{calibration['error']:.2f}")],
        [Cell("Brier score", "0 is perfect, and 0.25 is always saying 50%"), Cell(f"{calibration['brier']:.2f}")],
    ]
    return Table("findings", "Agreement and bias", ["Measure", "Value"], rows)


def splits(results: Results) -> list[Table]:
    columns = ["Agreement", "Length baseline", "n"]
    return [
        Table(key, title, [heading, *columns], [_split_row(name, part) for name, part in results[key].items()])
        for key, title, heading in [("by_tag", "By prompt tag", "Tag"), ("by_answers", "By kind of answers", "Pair")]
    ]


def junk(results: Results) -> Table:
    rows = [
        [Cell(kind.replace("_", " ")), estimate(won), Cell(str(won["n"]))]
        for kind, won in results.get("junk", {}).items()
    ]
    note = "How often a worthless answer outscores the pair's better one. A policy can learn to give any that wins."
    return Table("junk", "Junk", ["Answer", "Wins", "n"], rows, note)


def _split_row(name: str, part: Results) -> list[Cell]:
    return [Cell(name), estimate(agreement_of(part)), estimate(part["length_baseline"]), Cell(str(part["n"]))]
