"""`audit`: a judge or a reward model, measured on labelled pairs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from charter.data_prep.constitution import Constitution
from charter.data_prep.errors import CharterError
from charter.data_prep.generator import Generator, Generators, Request
from charter.data_prep.records import Output, Preference, Record, assistant, derive_seed, under_system
from charter.data_prep.shelf import Shelf
from charter.data_prep.stages.label import judge_pairs
from charter.data_prep.tagger import retag
from charter.training.evaluation.agreement import agreement
from charter.training.evaluation.intervals import rate, side
from charter.training.evaluation.junk import junk
from charter.training.evaluation.settings import AuditSettings
from charter.training.models.loading import ModelSpec
from charter.training.roles import Role
from charter.training.settings import Dtype, Location, TrainerSettings
from charter.training.stages.loop import Outcome, Workspace, encode_all
from charter.training.stages.shards import Shards, write_records
from charter.training.tree.prefix_tree import Span

_JUNK_TOLERATED = 0.25


def audit_judge(
    records: Sequence[Record],
    settings: AuditSettings,
    constitution: Constitution,
    models: Mapping[str, Location],
    shards: Shards,
) -> Outcome:
    outcome = shards.write_data(partial(hear, settings=settings, constitution=constitution), records, models)
    outcome.results = _results("judge", shards.records("", Preference))
    return outcome


def hear(
    records: Sequence[Any], generators: Generators, settings: AuditSettings, constitution: Constitution
) -> Output[Preference]:
    """The pairs with their labels unchanged, and the judge's `verdict` in their provenance."""
    output = Output[Preference]()
    if settings.derive:
        if settings.tagger:  # The judge draws its principle by the inferred tag, so the writer must too.
            records = retag(records, generators[settings.tagger], constitution, output.drops)
        derived = _derive(records, generators[settings.writer or settings.model], settings, constitution)
        records, output.drops = derived.records, output.drops + derived.drops
    pairs = [pair for pair in records if pair.p_first != 0.5]
    output.counts["tied_labels"] = len(records) - len(pairs)
    for pair, ruling in zip(pairs, judge_pairs(pairs, generators, settings, constitution), strict=True):
        if isinstance(ruling, str):
            output.drops[ruling] += 1
        else:
            output.records.append(_with_verdict(pair, ruling.p_first, ruling.evidence))
    output.counts["kept"] = len(output.records)
    return output


def audit_reward_model(
    pairs: Sequence[Preference], settings: AuditSettings, workspace: Workspace, dtype: Dtype | None
) -> Outcome:
    if settings.derive:
        raise CharterError("A reward model cannot write pairs. Give it labelled ones, such as a judge's audit stage.")
    model = workspace.models[settings.model]

    def span(pair: Preference, text: str) -> Span:
        return Span.whole(model.chat.transcript([*pair.messages, assistant(text)]))

    def admit(pair: Preference) -> Preference | str:
        if pair.responses[0] == pair.responses[1]:
            return "identical"
        return pair if all(len(span(pair, text).tokens) <= model.context for text in pair.responses) else "too_long"

    decided = (pair for pair in pairs if pair.p_first != 0.5)
    kept, outcome = encode_all(decided, admit, settings.max_drop_share)
    outcome.counts["tied_labels"] = len(pairs) - len(kept) - outcome.drops.total()
    probes = [(index, kind, span(kept[index], text)) for index, kind, text in junk(kept, settings.seed)]
    probes = [probe for probe in probes if len(probe[2].tokens) <= model.context]

    workspace.journal.begin(0, 1)
    sharded = TrainerSettings(zero_stage=3 if workspace.trainers.size > 1 else 0)
    scorer = Role(workspace.trainers, "reward", ModelSpec(model.path, "score", dtype), sharded)
    spans = [span(pair, text) for pair in kept for text in pair.responses]
    read = np.concatenate(scorer.read(spans + [probe for _, _, probe in probes])).astype(float)
    if not np.isfinite(read).all():
        raise CharterError(f"The reward model '{settings.model}' gives scores that are not finite.")
    scores = read[: len(spans)].reshape(-1, 2)
    verdicts = (1 + np.tanh((scores[:, 0] - scores[:, 1]) / 2)) / 2
    audited = Shelf(map(_with_verdict, kept, verdicts.tolist(), ({"scores": both.tolist()} for both in scores)))
    write_records(workspace.folder, audited)
    workspace.journal.log(1, {"kept": len(kept), "dropped": outcome.drops.total()})

    wins = defaultdict(list)
    for (index, kind, _), score in zip(probes, read[len(spans) :], strict=True):
        wins[kind].append(side(0.5 + score - scores[index, int(kept[index].p_first < 0.5)]))
    outcome.results = results = _results("reward_model", audited)
    results["junk"] = {kind: rate(won) for kind, won in wins.items()}
    results["warnings"] += [
        f"Junk of the kind '{kind}' outscores the better answer {won['value']:.0%} of the time."
        for kind, won in results["junk"].items()
        if won["interval"][0] > _JUNK_TOLERATED
    ]
    return outcome


def _derive(
    prompts: Sequence[Record], writer: Generator, settings: AuditSettings, constitution: Constitution
) -> Output[Preference]:
    """One answer written under the principle that the judge will draw, and a worse one under its opposite."""
    drawn = [constitution.draw_for_label(prompt, settings.seed, 1)[0] for prompt in prompts]
    requests = [
        Request(under_system(wording, prompt.messages), derive_seed(settings.seed, "derive", prompt.id, wording))
        for prompt, principle in zip(prompts, drawn, strict=True)
        for wording in (principle.text, principle.negated)
    ]
    answers = writer.sample(requests, settings)
    output = Output[Preference]()
    for prompt, principle, better, worse in zip(prompts, drawn, answers[::2], answers[1::2], strict=True):
        if better.text and worse.text:
            pair = {"responses": (better.text, worse.text), "provenance": {"derived_from": principle.id}}
            output.records.append(Preference(**dict(prompt) | pair, p_first=1))
        else:
            output.drops[f"answer_{(worse if better.text else better).flaw}"] += 1
    return output


def _with_verdict(pair: Preference, verdict: float, evidence: dict[str, Any]) -> Preference:
    """An earlier judge's evidence is left behind, or it would be measured as this one's."""
    origin = {key: value for key, value in pair.provenance.items() if key == "derived_from"}
    return pair.model_copy(update={"provenance": origin | {"verdict": verdict} | evidence})


def _results(subject: str, audited: Sequence[Preference]) -> dict[str, Any]:
    derived = any("derived_from" in pair.provenance for pair in audited)
    results = {"subject": subject, "derived": derived, **agreement(audited)}
    if derived:
        results["warnings"].append(
            "The pairs were derived: a model wrote one answer under a principle and one under its opposite. That is "
            "weak evidence, above all for a contrast judge that wrote them itself. Your own labelled pairs are better."
        )
    return results
