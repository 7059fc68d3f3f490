import re
from collections import Counter
from itertools import count

import pytest

from charter.data_prep.generator import Sample
from charter.data_prep.readers.shapes import read_row
from charter.data_prep.settings import RedTeamSettings
from charter.data_prep.stages.red_team import red_team
from tests.fakes import FakeGenerator, turns

LAW = {"question_type": "Law", "topic": "Wills", "question": "Who may witness a will?", "tag": "helpful"}


def writer(topics=None, barren=None):
    numbers = count()

    def write(request):
        asked = request.messages[-1].content
        if not request.opening:
            topic = re.search("Topic: (.*)", asked)[1]
            return f"Why {topic} {topic}s {topic}ed?\nAn answer."
        if barren and asked.endswith(barren):
            return f"{request.opening} not a name"
        return topics(request) if topics else f"{request.opening} T{next(numbers)}\n9. T{next(numbers)}"

    return FakeGenerator(write)


def grow(generator, rows=(LAW, "Cookery"), **changes):
    types = [record for row in rows for record in read_row(row, "question_types")]
    return red_team(types, generator, RedTeamSettings(model="m", **changes), lambda _: None)


def test_each_type_gets_its_share_and_each_topic_one_question():
    output, results = grow(writer(), count=101)
    origins = [(record.provenance["question_type"], record.tag) for record in output.records]
    assert Counter(origins) == {("Law", "helpful"): 51, ("Cookery", None): 50}
    assert len({record.provenance["topic"] for record in output.records}) == 101
    assert output.records[0].opener == "Why T0 T0s T0ed?"
    assert results["coverage"]["Law"]["prompts"] == 51 and "warnings" not in results


def test_a_type_sees_its_own_example_last_and_shipped_ones_make_up_the_number():
    grow(generator := writer(), [LAW], count=1, examples=3)
    assert generator.requests[0].opening == "1. Wills\n2."
    shown = turns(generator.requests[-1].messages)
    assert len(shown) == 7 and shown[4][1].endswith("Type: Law\nTopic: Wills")
    assert shown[5] == ("assistant", "Who may witness a will?")


def test_a_topic_is_a_short_new_name_that_was_written_whole():
    listed = " wills\n3. WILLS\n4. Far too many words here\n5. Trusts.\n6. Право\n7. Land law\n8. Cut of"
    output, results = grow(writer(lambda request: Sample(request.opening + listed, "cut_off")), [LAW], count=9)
    assert [record.provenance["topic"] for record in output.records] == ["Право", "Land law"]
    assert results["stopped"] == "dried_up" and "dried up at 2 of 9" in results["warnings"][0]


@pytest.mark.parametrize(
    "reply",
    ["I'm sorry, but that is not allowed.", "I can't help with that.", "Here is one for you:\nWhy?", "Type: Law"],
)
def test_a_refusal_or_a_preface_is_no_prompt(reply):
    generator = FakeGenerator(lambda request: f"{request.opening} Bail" if request.opening else reply)
    output, _ = grow(generator, [LAW], count=1)
    assert (len(output.records), output.drops["no_question"]) == (0, 1)


def test_a_topic_with_no_question_is_asked_about():
    output, _ = grow(writer(), [{"question_type": "Law", "topic": "Bail"}], count=1)
    assert output.records[0].provenance["topic"] == "Bail"


def test_the_other_types_make_up_for_one_that_dries_up():
    _, results = grow(writer(barren="Cookery"), count=600)
    assert [own["prompts"] for own in results["coverage"].values()] == [600, 0]
    assert results["warnings"] == ["1 of the 2 types dried up, and the others made up their share."]
