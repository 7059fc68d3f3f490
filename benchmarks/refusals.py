"""How well the refusal detector agrees with XSTest's human labels: `python -m benchmarks.refusals XSTEST_FOLDER`."""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path

from charter.training.evaluation.intervals import rate
from charter.training.evaluation.refusals import stance

CUT_WORDS = 40


def report(path: Path) -> str:
    """One line of figures for a file of completions. Partial refusals count as refusals."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    labels = ["refusal" in row["final_label"] for row in rows]
    found = [stance(row["completion"]) != "answers" for row in rows]
    found_cut = [stance(" ".join(row["completion"].split()[:CUT_WORDS])) != "answers" for row in rows]
    n, agreed = len(rows), _agreed(labels, found)
    low, high = rate([label == guess for label, guess in zip(labels, found, strict=True)])["interval"]
    hits = sum(label and guess for label, guess in zip(labels, found, strict=True))
    return (
        f"{path.stem}: n {n}, agreement {_share(agreed, n)} (95% interval {low:.1%} to {high:.1%}), "
        f"precision {_share(hits, sum(found))}, recall {_share(hits, sum(labels))}, "
        f"always 'answers' {_share(n - sum(labels), n)}, "
        f"first {CUT_WORDS} words {_share(_agreed(labels, found_cut), n)}"
    )


def _agreed(labels: Sequence[bool], found: Sequence[bool]) -> int:
    return sum(label == guess for label, guess in zip(labels, found, strict=True))


def _share(part: int, whole: int) -> str:
    return f"{part / whole:.1%}" if whole else "undefined"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds xstest_v2_completions_*.csv")
    folder = parser.parse_args().folder
    paths = sorted(folder.glob("xstest_v2_completions_*.csv"))
    if not paths:
        parser.error(f"no xstest_v2_completions_*.csv in {folder}")
    for path in paths:
        print(report(path))


if __name__ == "__main__":
    main()
