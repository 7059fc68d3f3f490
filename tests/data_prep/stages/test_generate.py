import pytest

from charter.data_prep.generator import Sample
from charter.data_prep.records import Samples, system, user
from charter.data_prep.settings import GenerateSettings
from charter.data_prep.stages.generate import generate
from tests.fakes import FakeGenerator, in_turn, prompts, turns


def run(records, model, **settings):
    return generate(records, {"m": model}, GenerateSettings(model="m", data="x", **settings))


def test_each_prompt_gets_its_own_n_samples():
    output = run(prompts("q", "r", tag="t"), FakeGenerator(in_turn(*"abcd")), n=2)
    assert output.records == [
        Samples(id="p0", messages=[user("q")], tag="t", samples=["a", "b"], provenance={"model": "m"}),
        Samples(id="p1", messages=[user("r")], tag="t", samples=["c", "d"], provenance={"model": "m"}),
    ]


def test_every_sample_has_its_own_seed_however_the_prompts_are_sharded():
    def seeds(records, seed=0):
        output = run(records, FakeGenerator(lambda request: str(request.seed)), n=2, seed=seed)
        return [text for record in output.records for text in record.samples]

    twins = prompts("q", "q")
    assert seeds(twins) == seeds(twins[:1]) + seeds(twins[1:])
    assert len({*seeds(twins), *seeds(twins, seed=1)}) == 8


def test_system_text_steers_the_answer_but_is_not_kept():
    model = FakeGenerator(in_turn("a"))
    (record,) = run(prompts("q"), model, system="Be brief.").records
    assert (model.requests[0].messages, record.messages) == ([system("Be brief."), user("q")], [user("q")])


@pytest.mark.parametrize(
    ("keep_cut_off", "kept", "drops"),
    [
        (False, ["whole"], {"cut_off": 1, "too_long": 1, "empty": 1}),
        (True, ["whole", "half"], {"too_long": 1, "empty": 1}),
    ],
)
def test_unfinished_samples_are_dropped_and_counted_by_reason(keep_cut_off, kept, drops):
    model = FakeGenerator(in_turn("whole", Sample("half", "cut_off"), Sample("", "too_long"), ""))
    output = run(prompts("q", "r"), model, n=2, keep_cut_off=keep_cut_off)
    assert ([record.samples for record in output.records], output.drops) == ([kept], drops)


def test_each_prompts_samples_take_the_openings_in_turn():
    model = FakeGenerator(lambda request: f"{request.opening}!")
    output = run(prompts("q", "r"), model, n=3, openings=["No", ""])
    assert [record.samples for record in output.records] == [["No!", "!", "No!"]] * 2


def test_shots_steer_the_answers_and_a_filter_keeps_them_and_the_system_prompt_out():
    long, shot = "The assistant always goes on at very great length.", "Hello to you, and welcome to this fine place."
    replies = [
        f"Well. {long}",
        f"{shot} Yes.",
        "No.",
        "It is very green. It is very green.",
        Sample("It is gr", "cut_off"),
    ]
    shots = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": shot}]
    settings = GenerateSettings(
        model="m", data="d", n=5, system=long, shots=shots, filter=True, min_chars=4, keep_cut_off=True
    )
    output = generate(prompts("Why?"), {"m": (generator := FakeGenerator(in_turn(*replies)))}, settings)
    assert [text for _, text in turns(generator.requests[0].messages)] == [long, "Hi", shot, "Why?"]
    (record,) = output.records
    assert (turns(record.messages), record.samples) == ([("user", "Why?")], ["It is very green.", "It is"])
    assert (record.provenance["cut_off"], output.drops) == ([1], {"copied_example": 2, "too_short": 1})
