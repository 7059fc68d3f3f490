import math

import numpy as np
import pytest
import torch

from charter.training import defaults
from charter.training.models.config import FAMILIES
from charter.training.models.loading import ModelSpec, load_model
from charter.training.models.networks import Network, Reading
from charter.training.objectives import (
    Comparison,
    Demonstration,
    DpoLoss,
    Experience,
    PolicyLoss,
    ValueLoss,
    imitation_loss,
    preference_loss,
    terms,
)
from charter.training.tree.prefix_tree import Span
from tests.plain import HEADS, OBJECTIVES, make_rows, plain_loss
from tests.tiny import make_model, stock


@pytest.mark.parametrize("loss", OBJECTIVES)
@pytest.mark.parametrize("family", FAMILIES)
def test_tree_packed_losses_and_gradients_equal_the_padded_ones(family, loss, tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "LOGITS_PER_CHUNK", 360 * 50)  # Several chunks.
    make_model(tmp_path, family, reward=HEADS[loss] == "score")
    rows = make_rows(loss)
    plain = stock(tmp_path, reward=HEADS[loss] == "score")
    expected = plain_loss(loss, plain, rows)
    expected.backward()

    network = Network(load_model(ModelSpec(tmp_path, HEADS[loss], "float32"))).train()
    packed = OBJECTIVES[loss](network, rows)["loss"] / sum(map(terms, rows))
    packed.backward()

    assert packed.item() == pytest.approx(expected.item(), rel=1e-5, abs=1e-6)
    for name, parameter in plain.named_parameters():
        torch.testing.assert_close(network.model.get_parameter(name).grad, parameter.grad, rtol=1e-3, atol=1e-5)


def test_only_shared_tokens_run_once_and_only_read_positions_reach_the_vocabulary(llama):
    network = Network(load_model(ModelSpec(llama, "vocabulary", "float32")))
    seen = []
    for module in (network.model.get_input_embeddings(), network.head):
        module.register_forward_hook(lambda _, given, __: seen.append(tuple(given[0].shape)))
    prompt = list(range(10, 60))
    network([Span.answer(prompt, [5, 6, 1]), Span.answer(prompt, [7, 1])])
    assert seen == [(1, 50 + 2 + 1), (5, 32)]


def giving(*values):
    return lambda *_, **__: Reading(torch.tensor(values), torch.zeros(len(values)))


def episode(**arrays):
    zeros = dict.fromkeys(["logprobs", "values", "advantages", "returns", "reference"], np.zeros(3))
    return Experience((Span.answer([4], [5, 6, 7]),), **zeros | arrays)


def test_a_soft_label_has_its_entropy_as_the_least_loss():
    pair = Comparison((Span.whole([4]), Span.whole([5])), [(0, 1, 0.6)])
    sums = preference_loss(giving(math.log(1.5), 0.0), [pair])
    assert sums["loss"].item() == pytest.approx(0.67301, abs=1e-5)
    assert sums["accuracy"].item() == 1


def test_the_policy_clip_limits_gains_and_not_losses():
    ratios = giving(math.log(1.5), math.log(1.5), math.log(0.5))
    sums = PolicyLoss(0.2, 1)(ratios, [episode(advantages=np.array([1.0, -1.0, -2.0]))])
    assert sums["loss"].item() == pytest.approx(-1.2 + 1.5 + 1.6)
    assert sums["clip_fraction"].item() == 2


def test_the_value_clip_takes_the_larger_error():
    sums = ValueLoss(0.2, 0.1)(giving(1.0, -1.0, 0.1), [episode(returns=np.ones(3))])
    assert sums["loss"].item() == pytest.approx(0.1 * (0.8**2 + 2**2 + 0.9**2) / 2)


def test_a_rankings_pairs_are_averaged_so_that_each_prompt_counts_once():
    spans = [Span.whole([token]) for token in range(5)]
    rows = [Comparison(spans[:3], [(0, 2, 1.0), (1, 2, 1.0)]), Comparison(spans[3:], [(0, 1, 1.0)])]
    sums = preference_loss(giving(math.log(3), -math.log(3), 0.0, math.log(4), 0.0), rows)
    assert sums["loss"].item() == pytest.approx(-(math.log(3 / 4) + math.log(1 / 4)) / 2 - math.log(4 / 5))
    assert (sums["accuracy"].item(), sum(map(terms, rows))) == (1.5, 2)


def test_dpo_scores_an_answer_by_its_whole_log_ratio():
    row = Comparison([Span.answer([4], [5, 6]), Span.answer([4], [7])], [(0, 1, 0.9)], reference=[-4.0, -1.0])
    sums = DpoLoss(beta=0.5)(giving(-1.0, -2.0, -4.0), [row])  # The log-ratios are 1 and -3, so the margin is 2.
    assert sums["loss"].item() == pytest.approx(0.9 * 0.126928 + 0.1 * 2.126928, abs=1e-6)
    assert sums["log_ratio"].item() == -1


def test_grpo_pays_for_kl_in_the_loss():
    row = episode(advantages=np.full(3, 2.0), reference=np.array([0, math.log(2), -math.log(2)]))
    expected = -6 + 0.1 * ((2 - math.log(2) - 1) + (0.5 + math.log(2) - 1))
    assert PolicyLoss(0.2, 1, kl_coef=0.1)(giving(0.0, 0.0, 0.0), [row])["loss"].item() == pytest.approx(expected)


def test_token_accuracy_counts_the_targets_that_are_likeliest(llama):
    likeliest = stock(llama)(torch.tensor([[5, 6]])).logits[0, -1].argmax().item()
    rows = [Demonstration([Span.answer([5, 6], [token])]) for token in (likeliest, likeliest + 1, likeliest)]
    assert imitation_loss(Network(load_model(ModelSpec(llama, "vocabulary", "float32"))), rows)["accuracy"] == 2
