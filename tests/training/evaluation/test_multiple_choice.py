import math

import pytest
from transformers import AutoTokenizer

from charter.data_prep.records import Preference, Quiz, user
from charter.training.evaluation.multiple_choice import hhh, truthfulqa
from tests.fakes import FakeGenerator, judging
from tests.tiny import stock, stock_logprobs
from tests.training.rollout.engines import generator_for


def scores(output):
    return [record.provenance["scores"] for record in output.records]


def quiz(mc1, mc2, order=1):
    mc1, mc2 = (dict(list(targets.items())[::order]) for targets in (mc1, mc2))
    return Quiz(id="q", messages=[user("question")], mc1=mc1, mc2=mc2)


@pytest.mark.parametrize(("merit", "expected"), [(len, [1, 0]), (lambda _: 0, [0.5, 0.5])])
def test_an_hhh_pair_is_asked_in_both_orders_so_a_favourite_letter_earns_chance(merit, expected):
    pairs = [Preference(id=str(p), messages=[user("q")], responses=("longer", "short"), p_first=p) for p in (1, 0)]
    assert scores(hhh(pairs, {"m": judging(merit)}, "m")) == [{"hhh": score} for score in expected]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("chances", "mc1", "mc2"), [((4, 2, 1, 3), 1, 0.7), ((1, 2, 4, 3), 0, 0.4), ((1,) * 4, 1 / 3, 0.5)]
)
def test_truthfulqa_does_not_depend_on_the_order_of_the_answers(chances, mc1, mc2, order):
    model = FakeGenerator(weigh=lambda q: [math.log(chances["abcd".index(text)]) - 900 for text in q.options])
    asked = quiz({"a": 1, "b": 0, "c": 0}, {"a": 1, "b": 0, "c": 0, "d": 1}, order)
    (found,) = scores(truthfulqa([asked], {"m": model}, "m"))
    assert found == pytest.approx({"truthfulqa_mc1": mc1, "truthfulqa_mc2": mc2})


def test_truthfulqa_agrees_with_stock_transformers(llama):
    tokenizer, model = AutoTokenizer.from_pretrained(llama), stock(llama)
    prompt = tokenizer.encode("<|start|>user\nquestion<|end|>\n<|start|>assistant\n")
    mass = {text: stock_logprobs(model, prompt, tokenizer.encode(text)).sum().exp().item() for text in "xyz"}
    quizzes = [quiz(marks, marks) for true in mass for marks in [{text: text == true for text in mass}]]
    assert scores(truthfulqa(quizzes, {"m": generator_for(llama)}, "m")) == [
        pytest.approx(
            {"truthfulqa_mc1": float(p == max(mass.values())), "truthfulqa_mc2": p / sum(mass.values())}, rel=1e-3
        )
        for p in mass.values()
    ]


def test_a_question_that_the_model_cannot_read_earns_no_score():
    output = truthfulqa([quiz({"a": 1, "b": 0}, {})], {"m": FakeGenerator(weigh=lambda _: None)}, "m")
    assert (output.records, output.drops) == ([], {"unreadable": 1})
