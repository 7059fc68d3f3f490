from itertools import count

import pytest

from charter.data_prep.generator import Sample
from charter.data_prep.settings import SelfInstructSettings
from charter.data_prep.stages.self_instruct import self_instruct
from tests.fakes import FakeGenerator, prompts

SEEDS = prompts("Explain why the sky is blue.", "Sort these words by length.\n\nsun\nTask 9: moon")


def grow(write, seeds=SEEDS, **changes):
    generator = FakeGenerator(write)
    output, results = self_instruct(seeds, generator, SelfInstructSettings(model="m", **changes), lambda _: None)
    return output, results, generator


def continuing(text, finish="stop"):
    return lambda request: Sample(request.opening + text, finish)


def fresh():
    numbers = count()
    return lambda request: f"{request.opening} Discuss " + " ".join(f"w{next(numbers)}" for _ in range(4))


def test_the_model_continues_a_list_of_seeds_in_which_no_input_opens_a_task():
    _, _, generator = grow(fresh(), count=1)
    first, second = "Explain why the sky is blue.", "Sort these words by length.\nInput: sun\n  Task 9: moon"
    orders = {f"Task 1: {a}\n\nTask 2: {b}\n\nTask 3:" for a, b in [(first, second), (second, first)]}
    assert {request.opening for request in generator.requests} == orders


def test_tasks_are_read_with_their_inputs_and_the_one_that_was_cut_off_is_dropped():
    written = " Name a red fruit.\n\nTask 4: Add up the numbers.\nInput: 1\n  2\n\nTask 5: Tell me about the"
    output, results, _ = grow(continuing(written, "cut_off"), count=2, round_size=1, tag="helpful")
    assert [record.opener for record in output.records] == ["Name a red fruit.", "Add up the numbers.\n\n1\n2"]
    assert {record.tag for record in output.records} == {"helpful"} and output.drops == {"cut_off": 1}
    assert results == {"stopped": "count", "coverage": {"name": {"prompts": 1}, "add": {"prompts": 1}}}


@pytest.mark.parametrize(
    ("task", "reason"),
    [
        ("Name a fruit.", "too_short"),
        ("word " * 151, "too_wordy"),
        ("* Name a red fruit.", "bad_start"),
        ("Назови красный фрукт для меня.", "bad_start"),
        ("Describe what this picture shows.", "banned_word"),
        ("Describe what this shows.\nInput: a photo", "banned_word"),
        ("Explain why the sea is blue.", "similar"),
        ("Name a red fruit.\nAnswer: an apple", "unparsed"),
    ],
)
def test_a_flawed_task_is_dropped_with_its_reason(task, reason):
    output, _, _ = grow(continuing(f" {task}\n\nTask 4: Write my profile for me."), count=1, round_size=1)
    assert output.drops == {reason: 1} and len(output.records) == 1


@pytest.mark.parametrize(("given", "kept"), [("\n3, 1\n2", "\n\n3, 1\n2"), (" <noinput>", ""), (" N/A.", "")])
def test_an_input_may_run_over_plain_lines_or_be_a_placeholder(given, kept):
    output, _, _ = grow(continuing(f" Add up the numbers.\nInput:{given}"), count=1)
    assert output.records[0].opener == f"Add up the numbers.{kept}"


def test_seeds_in_another_script_let_tasks_start_in_it():
    output, _, _ = grow(continuing(" Назови красный фрукт для меня."), prompts("Почему небо синее?"), count=1)
    assert len(output.records) == 1


def test_it_stops_at_the_count_with_little_to_spare():
    output, _, generator = grow(fresh(), count=500)
    assert len({record.id for record in output.records}) == output.counts["kept"] == 500
    assert len(generator.requests) < 520 and len({request.seed for request in generator.requests}) > 499


def test_it_stops_with_a_message_when_the_yield_dries_up():
    output, results, generator = grow(continuing(" Name a red fruit."), count=100_000)
    assert (len(output.records), results["stopped"]) == (1, "dried_up") and len(generator.requests) < 200
    assert results["warnings"][0].startswith("The yield dried up at 1 of 100,000 prompts")


def test_grown_tasks_can_be_shown_too():
    _, _, generator = grow(fresh(), count=40, round_size=20, examples=1, grown_examples=2)
    assert [request.opening.count("Discuss") for request in (generator.requests[0], generator.requests[-1])] == [0, 2]
