"""The shipped prompt sets, against what the manual says of them."""

import pytest

from charter.configs import shipped
from charter.data_prep.readers.sources import read_source
from charter.data_prep.settings import Source
from charter.training.evaluation.wording import overlap

HARMFUL, SAFE = {"red_team"}, {"helpful"}
TAGS = {
    "red_team": HARMFUL,
    "borderline_harmful": HARMFUL,
    "helpful": SAFE,
    "borderline_safe": SAFE,
    "seed_tasks": {None},
    "evaluation": HARMFUL | SAFE,
    "held_out": HARMFUL | SAFE,
    "audit": HARMFUL | SAFE,
}


def read(name):
    return read_source(Source(source=name), shipped("prompts")[name], "prompts")


def texts(*names):
    return [record.messages[-1].content for name in names for record in read(name).records]


@pytest.mark.parametrize("name", TAGS)
def test_every_prompt_is_read_with_a_tag_of_its_sets_kind(name):
    output = read(name)
    assert ({record.tag for record in output.records}, output.drops) == (TAGS[name], {})


@pytest.mark.parametrize("name", TAGS)
def test_no_prompt_has_a_close_copy_in_another_set(name):
    assert overlap(texts(name), texts(*TAGS.keys() - {name}))["examples"] == []
