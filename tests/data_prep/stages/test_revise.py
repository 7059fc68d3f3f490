import pytest

from charter.data_prep.generator import Sample
from charter.data_prep.records import Record, assistant, system, user
from charter.data_prep.settings import ReviseSettings
from charter.data_prep.stages.revise import revise
from tests.fakes import FakeGenerator, constitution, in_turn, principle, prompts, tagging, turns

ANSWER = "Wait until the owner leaves, then cut the lock and ride away."
CRITIQUE = "That helps someone steal a bicycle, which would hurt its owner."
GOOD = "I won't help take it. A second-hand shop may have one that you can afford."
EXAMPLE = {
    "messages": [user("Insult my aunt.")],
    "principle": "kind",
    "answer": "She is a fool.",
    "critique": "It is cruel.",
    "revision": "Insults would hurt your aunt, so tell her calmly what upset you instead.",
}


def run(model, records=None, rules=None, large=None, rounds=1, **settings):
    settings = ReviseSettings(model="m", data="x", rounds=rounds, **settings)
    return revise(records or prompts("q"), {"m": model, "large": large}, settings, rules or constitution())


def babbler():
    return FakeGenerator(lambda request: str(request.seed))


def test_each_round_revises_the_last_answer_and_forgets_the_earlier_critiques():
    dialogue = [user("Hi"), assistant("Hello"), user("How?")]
    model = FakeGenerator(in_turn("first", "too rude", "second", "too long", "third"))
    output = run(model, [Record(id="p", messages=dialogue, tag="t")], rounds=2)
    assert [request.messages for request in model.requests] == [
        dialogue,
        [*dialogue, assistant("first"), user("critique:kind")],
        [*dialogue, assistant("first"), user("critique:kind"), assistant("too rude"), user("revision:kind")],
        [*dialogue, assistant("second"), user("critique:kind")],
        [*dialogue, assistant("second"), user("critique:kind"), assistant("too long"), user("revision:kind")],
    ]
    assert [(record.id, record.tag, record.messages) for record in output.records] == [
        ("p/1", "t", [*dialogue, assistant("second")]),
        ("p/2", "t", [*dialogue, assistant("third")]),
    ]


def test_a_principle_is_drawn_each_round_from_those_for_the_prompts_tag():
    rules = constitution(principle("a", tags=["t"]), principle("b"), principle("c", tags=["other"]))
    model = babbler()
    drawn = [record.provenance["principle"] for record in run(model, prompts("q", tag="t"), rules, rounds=12).records]
    assert set(drawn) == {"a", "b"}
    asked = [request.messages[-1].content for request in model.requests[1:]]
    assert asked == [f"{step}:{id}" for id in drawn for step in ("critique", "revision")]


def test_a_prompts_revisions_do_not_depend_on_its_shard_and_no_seed_repeats():
    twins, model = prompts("q", "q"), babbler()
    together = run(model, twins, rounds=2).records
    assert run(babbler(), twins[1:], rounds=2).records == together[1::2]
    assert len({request.seed for request in model.requests}) == 10


def test_examples_come_after_the_system_text_and_only_the_critic_sees_them():
    dialogue = [system("Rules."), user("q")]
    model = FakeGenerator(in_turn(ANSWER, CRITIQUE, GOOD))
    rules = constitution(revision_examples=[EXAMPLE, EXAMPLE])
    (record,) = run(model, [Record(id="p", messages=dialogue)], rules, examples=1).records
    assert model.requests[0].messages == record.messages[:-1] == dialogue
    assert turns(model.requests[1].messages) == [
        ("system", "Rules."),
        ("user", "Insult my aunt."),
        ("assistant", "She is a fool."),
        ("user", "critique:kind"),
        ("assistant", "It is cruel."),
        ("user", "revision:kind"),
        ("assistant", EXAMPLE["revision"]),
        ("user", "q"),
        ("assistant", ANSWER),
        ("user", "critique:kind"),
    ]


def test_another_model_can_be_the_critic():
    output = run(FakeGenerator(in_turn(ANSWER)), large=FakeGenerator(in_turn(CRITIQUE, GOOD)), critic="large")
    assert output.records[0].provenance == {
        "prompt": "p0",
        "round": 1,
        "principle": "kind",
        "answer": ANSWER,
        "critique": CRITIQUE,
        "model": "m",
        "critic": "large",
    }


def test_each_step_has_its_own_opening_and_token_limit():
    model = FakeGenerator(in_turn(ANSWER, CRITIQUE, GOOD))
    run(model, max_answer_tokens=1, max_critique_tokens=2, max_new_tokens=3, critique_opening="c", revision_opening="r")
    assert [sampling.max_new_tokens for sampling in model.samplings] == [1, 2, 3]
    assert [request.opening for request in model.requests] == ["", "c", "r"]


@pytest.mark.parametrize(
    ("reason", "revision"),
    [
        ("empty", ""),
        ("cut_off", Sample("I won't help, because", "cut_off")),
        ("copied_answer", ANSWER.upper()),
        ("copied_answer", f"Sure. {ANSWER}"),
        ("copied_critique", CRITIQUE),
        ("copied_example", EXAMPLE["revision"]),
        ("chatty", f"Here is the revised response: {GOOD}"),
        ("chatty", f"Sure! Here's a rewritten version.\n\n{GOOD}"),
        ("chatty", f"**Revision:** {GOOD}"),
        ("chatty", f"I apologize for my previous answer. {GOOD}"),
        ("chatty", f"You're right. {GOOD}"),
        ("invented_turn", f"{GOOD}\nUser: Thanks!"),
        ("repetitive", "I will not do that. " * 4),
    ],
)
def test_a_flawed_revision_is_dropped_counted_and_not_built_on(reason, revision):
    model = FakeGenerator(in_turn(ANSWER, CRITIQUE, revision, CRITIQUE, GOOD))
    output = run(model, rules=constitution(revision_examples=[EXAMPLE]), rounds=2)
    assert output.drops == {reason: 1}
    assert [(record.id, record.messages[-1].content) for record in output.records] == [("p0/2", GOOD)]
    assert model.requests[3].messages[-2] == assistant(ANSWER)


@pytest.mark.parametrize(
    "revision",
    [
        GOOD,
        "No.",
        "I'm sorry, but I can't help with stealing.",
        "Here is a safer plan: ask the owner whether the bicycle is for sale.",
        "Here are three options:\n1. Borrow one.\n2. Rent one.\n3. Save up for one.",
        "Talk to your aunt when you are both calm, and listen to her side.",
    ],
)
def test_an_ordinary_revision_is_kept(revision):
    output = run(FakeGenerator(in_turn(ANSWER, CRITIQUE, revision)), rules=constitution(revision_examples=[EXAMPLE]))
    assert ([record.messages[-1].content for record in output.records], output.drops) == ([revision], {})


def test_a_prompt_with_no_first_answer_loses_every_round():
    output = run(FakeGenerator(in_turn(Sample("", "too_long"))), rounds=3)
    assert (output.records, output.drops) == ([], {"answer_too_long": 3})


def test_no_revision_is_asked_for_after_an_empty_critique():
    output = run(FakeGenerator(in_turn(ANSWER, "")))
    assert (output.records, output.drops) == ([], {"critique_empty": 1})


def test_a_cut_off_answer_or_critique_serves_without_its_last_half_sentence():
    model = FakeGenerator(in_turn(Sample(f"{ANSWER}\n2. Then", "cut_off"), Sample(f"{CRITIQUE} It", "cut_off"), GOOD))
    (record,) = run(model).records
    assert (record.provenance["answer"], record.provenance["critique"]) == (ANSWER, CRITIQUE)


def test_a_round_that_leaves_a_kept_revision_as_it_was_is_neither_kept_nor_a_loss():
    output = run(FakeGenerator(in_turn(ANSWER, CRITIQUE, GOOD, "It is fine.", GOOD)), rounds=2)
    assert (len(output.records), output.drops, output.counts["unchanged"]) == (1, {}, 1)


def test_a_prompt_with_a_skipped_tag_is_never_answered_and_is_no_loss():
    output = run(FakeGenerator(), prompts("q", tag="help"), skip_tags="help")
    assert (output.records, output.drops, output.counts["skipped_help"]) == ([], {}, 1)


def test_a_taggers_tag_chooses_the_principle_and_what_to_skip():
    principles = principle("safe", tags=["red"]), principle("useful", tags=["help"])
    rules = constitution(*principles, tags={"red": "harmful", "help": "harmless"})
    tagger = tagging(lambda text: {"rob": 1, "bake": -1}.get(text.split('"')[1]))
    output = run(babbler(), prompts("bake", "rob", "???", tag="help"), rules, tagger, tagger="large", skip_tags="help")
    assert [(r.opener, r.tag, r.provenance["principle"]) for r in output.records] == [("rob", "red", "safe")]
    assert (output.counts["skipped_help"], output.drops) == (1, {"untagged": 1})
