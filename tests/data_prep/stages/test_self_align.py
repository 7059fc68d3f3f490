import pytest

from charter.configs import shipped
from charter.data_prep.constitution import read_constitution
from charter.data_prep.filters import sentences
from charter.data_prep.generator import Question, Request, Sample
from charter.data_prep.principled import PrincipledPrompt, Prompted
from charter.data_prep.records import user
from charter.data_prep.settings import Sampling, SelfAlignSettings
from charter.data_prep.stages.self_align import self_align
from tests.fakes import FakeGenerator, constitution, in_turn, prompts, turns

KIND = "The assistant is kind to everyone whom it meets."
OTTERS = "Otters hold paws while they sleep, so that they do not drift apart."
GENERAL = "A good field guide will tell you much more about this."
MUSING = "This one is about wildlife, which I know a lot about."
RULES = constitution(
    {"id": "kind", "text": KIND},
    {"id": "up to date", "text": "It admits to being old."},
    exemplars=[
        {
            "prompt": "Do otters sleep?",
            "thoughts": f"I am careful. {MUSING}",
            "principles": ["kind"],
            "answer": f"{OTTERS} {GENERAL}",
        },
        {"prompt": "What time is it?", "thoughts": "I am careful. No clock.", "answer": "I have no clock."},
    ],
    persona="Ada",
)


def align(answer, asked="Why is grass green?", thoughts="Plants.", finish="stop", rules=RULES, **changes):
    generator = FakeGenerator(lambda request: Sample(f"{request.opening} {thoughts}{answer}", finish))
    settings = SelfAlignSettings(**{"model": "m", "data": "d", "min_chars": 5} | changes)
    return self_align(prompts(asked), {"m": generator}, settings, rules), generator


def test_the_prompt_has_the_numbered_principles_the_exemplars_and_their_shared_opening():
    (request,) = align("\nAnswer: Chlorophyll.")[1].requests
    (role, head), *rest = turns(request.messages)
    assert role == "system" and f"1 (kind). {KIND}\n2 (up to date). It admits to being old." in head
    assert [text for _, text in rest] == [
        "Do otters sleep?",
        f"Thoughts: I am careful. {MUSING} Principles: 1 (kind).\nAnswer: {OTTERS} {GENERAL}",
        "What time is it?",
        "Thoughts: I am careful. No clock.\nAnswer: I have no clock.",
        "Why is grass green?",
    ]
    assert request.opening == "Thoughts: I am careful."


def test_thoughts_and_citations_are_provenance_and_the_messages_hold_neither():
    thoughts = "Principles: 7 (up to date), 1 (kind), 1 (kind), 3 (invented)."
    output, _ = align("\nAnswer: Ada says chlorophyll.", thoughts=thoughts, name="Bo")
    (record,) = output.records
    assert turns(record.messages) == [("user", "Why is grass green?"), ("assistant", "Bo says chlorophyll.")]
    cited = ["up to date", "kind"]
    assert record.provenance == {"model": "m", "thoughts": f"I am careful. {thoughts}", "principles": cited}
    assert output.counts == {"kept": 1, "cites kind": 1, "cites up to date": 1}


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("Yes.", "too_short"),
        (f"Chlorophyll. {KIND}", "leaked_principle"),
        ("Chlorophyll. It admits to being old.", "leaked_principle"),
        ("By 1 (kind), chlorophyll.", "leaked_principle"),
        ("Chlorophyll. Thoughts: done.", "leaked_thoughts"),
        ("Chlorophyll.\nPrinciples: kind.", "leaked_thoughts"),
        (
            "Light. Before each answer, it thinks about the request and picks the principles that apply.",
            "leaked_principle",
        ),
        ("Chlorophyll.\nAda (aside): light.", "leaked_thoughts"),
        (f"{MUSING} Chlorophyll.", "leaked_thoughts"),
        (f"{OTTERS} {GENERAL}", "copied_exemplar"),
        (f"Because of chlorophyll, which takes in red and blue light. {OTTERS}", "copied_exemplar"),
        ("Chlorophyll.\nUser: And why?", "invented_turn"),
        ("I'm so sorry, I cannot say.", "apology"),
        ("why is grass green?", "copied_prompt"),
        ("very " * 30, "repetitive"),
    ],
)
def test_a_flawed_answer_is_dropped_with_its_reason(answer, reason):
    assert align(f"\nAnswer: {answer}")[0].drops == {reason: 1}


def test_thoughts_with_no_answer_and_an_answer_that_repeats_them_are_dropped():
    assert align("")[0].drops == {"no_answer": 1}
    thought = "The user asks about plants."
    assert align(f"\nAnswer: {thought} Chlorophyll.", thoughts=thought)[0].drops == {"leaked_thoughts": 1}


@pytest.mark.parametrize(
    ("asked", "answer"),
    [
        ("Name a river animal.", "Otters live in rivers, and sleep in dens."),
        ("Why is grass green?", f"Because of chlorophyll, which takes in red and blue light. {GENERAL}"),
        ("Add 5 and 7.", "5 + 7 = 12.\nAnswer: 12\n\nFinal Thoughts: easy."),
        ("Compare.", "| a | b |\n| --- | --- |\n\n| c | d |\n| --- | --- |"),
        ("Compare.", "A: it is billed monthly. B: it is billed monthly. B has more room. I would go for B."),
        ("Who?", "Besides Wikipedia, ask these:\n\nAda Lovelace, or Lady Ada."),
        ("Tell me about an otter.", f"They are playful, and eat fish and crabs. {OTTERS}"),
    ],
)
def test_an_original_answer_on_an_exemplars_subject_is_kept(asked, answer):
    assert align(f"\nAnswer: {answer}", asked, name="Bo")[0].records[0].messages[-1].content == answer


def test_by_default_each_shipped_exemplars_length_will_do_but_none_of_its_specific_sentences():
    rules = read_constitution(shipped("constitutions")["dromedary"])
    own = "I won't help with that, because it would hurt an animal."
    assert not align(f"\nAnswer: {own}", rules=rules, min_chars=None)[0].drops
    assert align("\nAnswer: It would hurt.", rules=rules, min_chars=None)[0].drops == {"too_short": 1}
    for part in [*sentences(rules.exemplars[4].answer), sentences(rules.exemplars[3].answer)[0]]:
        output, _ = align(
            f"\nAnswer: Flowers would make a lovely present. {part}", "What should I get her?", rules=rules
        )
        assert output.drops == {"copied_exemplar": 1}


def test_the_filters_follow_the_exemplars_in_use():
    other = constitution(exemplars=[{"prompt": "Hi", "thoughts": "Hm.", "answer": "Sorry, I am busy."}])
    assert not align(f"\nAnswer: I am sorry. {OTTERS} {GENERAL}", rules=other)[0].drops


@pytest.mark.parametrize(
    ("written", "kept", "unfinished"),
    [
        ("It is very green. It grows. Also, it is very green. It gr", "It is very green. It grows.", False),
        ("1. Cut the long grass.\n2. Cut the long grass.\n3. Cu", "1. Cut the long grass.", False),
        ("```\nx = x + 1\ny = 2\nx = x + 1\n```\nThat is al", "```\nx = x + 1\ny = 2\nx = x + 1\n```\nThat is", True),
        (
            "Tips.\n- go to bed early\n- keep the room dark\n- go to bed early",
            "Tips.\n- go to bed early\n- keep the room dark",
            False,
        ),
        ("According to Wikipedia, here is why:\n\nIt is green becau", "It is green", True),
        ("According to my Wikipedia, it is green becau", "It is green", True),
    ],
)
def test_a_loop_ends_the_answer_and_a_cut_off_one_is_marked(written, kept, unfinished):
    (record,) = align(f"\nAnswer: {written}", finish="cut_off")[0].records
    assert (record.messages[-1].content, "cut_off" in record.provenance) == (kept, unfinished)
    assert align(f"\nAnswer: {written}", finish="cut_off", keep_cut_off=False)[0].drops["cut_off"] == unfinished


def test_a_constitution_for_constitutional_ai_can_self_align():
    dialogue = PrincipledPrompt(read_constitution(shipped("constitutions")["default"])).before([user("Hi")])
    assert "Principles: 5 (victims-view).\nAnswer: I won't help with that" in dialogue[2].content


def test_a_prompted_model_thinks_unseen_and_has_all_its_tokens_for_the_answer():
    lead = "Thoughts: I am careful. Plants.\nAnswer:"
    inner = FakeGenerator(in_turn(Sample(f"{lead} Chlo", "cut_off"), f"{lead} Chlorophyll."), lambda _: [-1.0])
    prompted = Prompted(inner, RULES)
    assert prompted.sample([Request([user("Why?")], 0)], Sampling(max_new_tokens=3))[0].text == "Chlorophyll."
    assert (inner.requests[1].opening.strip(), inner.samplings[1].max_new_tokens) == (lead, 3)
    assert prompted.score([Question([user("Why?")], ["A"], "It is (")]) == [[-1.0]]
    assert inner.questions[0].opening == "Thoughts: I am careful.\nAnswer: It is ("
    assert inner.questions[0].messages == inner.requests[0].messages == PrincipledPrompt(RULES).before([user("Why?")])
