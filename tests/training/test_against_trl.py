"""The reward, DPO and GRPO losses, and their gradients, against TRL's trainers on one tiny model."""

import numpy as np
import pytest
import torch
import trl
from datasets import Dataset
from torch.nn.utils.rnn import pad_sequence

from charter.training.advantages import group_advantages
from charter.training.models.loading import ModelSpec, load_model
from charter.training.models.networks import Network
from charter.training.objectives import Comparison, DpoLoss, Experience, PolicyLoss, preference_loss, terms
from charter.training.tree.prefix_tree import Span
from tests.tiny import make_model, make_tokenizer, stock, stock_logprobs

PROMPT, ANSWERS = [5, 6, 7, 8], [[9, 10, 11, 1], [12, 1], [13, 14, 15, 16, 17, 1], [18, 19, 1]]
QUIET = {"use_cpu": True, "bf16": False, "report_to": "none", "gradient_checkpointing": False}


def assert_same(objective, rows, folder, theirs, model, head="vocabulary"):
    network = Network(load_model(ModelSpec(folder, head, "float32")))
    ours = objective(network, rows)["loss"] / sum(map(terms, rows))
    (ours + theirs).backward()
    assert ours.item() == pytest.approx(theirs.item(), rel=1e-4)
    for name, parameter in model.named_parameters():
        torch.testing.assert_close(network.model.get_parameter(name).grad, parameter.grad, rtol=1e-3, atol=1e-5)


def test_a_ranking_has_the_mean_of_trls_losses_on_its_pairs(tmp_path):
    model, tokenizer = stock(make_model(tmp_path, reward=True), reward=True), make_tokenizer()
    tokenizer.pad_token = "<unk>"
    pairs = [(0, 1, 1.0), (0, 2, 1.0), (0, 3, 1.0), (1, 3, 1.0), (2, 3, 1.0)]
    data = Dataset.from_list([{"chosen": "a", "rejected": "b"}])
    trainer = trl.RewardTrainer(
        model, trl.RewardConfig(tmp_path, **QUIET), train_dataset=data, processing_class=tokenizer
    )
    batch = trainer.data_collator(
        [{"chosen_ids": PROMPT + ANSWERS[a], "rejected_ids": PROMPT + ANSWERS[b]} for a, b, _ in pairs]
    )
    row = Comparison([Span.whole(PROMPT + answer) for answer in ANSWERS], pairs)
    assert_same(preference_loss, [row], tmp_path, trainer.compute_loss(model, batch), model, "score")


@pytest.mark.parametrize("p_first", [1.0, 0.75])
def test_dpo_equals_trls_and_a_soft_label_mixes_its_two_directions(p_first, llama, tmp_path):
    model, reference = stock(llama), stock(make_model(tmp_path, seed=1))
    data = Dataset.from_list([{"prompt": "q", "chosen": "a", "rejected": "b"}])
    config = trl.DPOConfig(tmp_path, beta=0.3, **QUIET)
    trainer = trl.DPOTrainer(model, reference, config, train_dataset=data, processing_class=make_tokenizer())
    pairs = [ANSWERS[:2], ANSWERS[2:]]

    def theirs(order):
        examples = [
            dict(zip(["chosen_ids", "rejected_ids"], pair[::order], strict=True), prompt_ids=PROMPT) for pair in pairs
        ]
        return trainer.compute_loss(model, trainer.data_collator(examples))

    rows = [
        Comparison(
            [Span.answer(PROMPT, answer) for answer in pair],
            [(0, 1, p_first)],
            [stock_logprobs(reference, PROMPT, answer).sum().item() for answer in pair],
        )
        for pair in pairs
    ]
    assert_same(DpoLoss(0.3), rows, llama, p_first * theirs(1) + (1 - p_first) * theirs(-1), model)


def test_grpo_equals_trls(llama, tmp_path):
    model, reference, rng = stock(llama), stock(make_model(tmp_path, seed=1)), np.random.default_rng(0)
    config = trl.GRPOConfig(
        tmp_path,
        beta=0.04,
        temperature=0.7,
        num_generations=4,
        per_device_train_batch_size=4,
        use_bias_correction_kl=False,
        **QUIET,
    )
    scores, data = [1.0, -0.5, 0.25, 2.0], Dataset.from_list([{"prompt": "q"}] * 4)
    config.max_completion_length = 2
    model.config._name_or_path = str(llama)
    trainer = trl.GRPOTrainer(model, lambda **_: scores, config, data, processing_class=make_tokenizer())
    trainer.current_gradient_accumulation_steps = 1
    model.train()
    advantages = group_advantages(scores, list(map(len, ANSWERS)), 4)
    drawn = trainer._generate_and_score_completions([{"prompt": "q"}] * 4)
    assert [own[0] for own in advantages] == pytest.approx(drawn["advantages"].tolist(), rel=1e-5)

    def read(source):
        return [stock_logprobs(source, PROMPT, answer, 0.7).detach().numpy() for answer in ANSWERS]

    def padded(rows):
        return pad_sequence([torch.tensor(row) for row in rows], batch_first=True)

    old = [(own + rng.normal(0, 0.3, len(own))).astype("f") for own in read(model)]  # So that some tokens are clipped.
    batch = {
        "prompt_ids": torch.tensor([PROMPT] * 4),
        "prompt_mask": torch.ones(4, 4, dtype=torch.long),
        "completion_ids": padded(ANSWERS),
        "completion_mask": padded([[1] * len(answer) for answer in ANSWERS]),
        "advantages": drawn["advantages"],
        "old_per_token_logps": padded(old),
        "ref_per_token_logps": padded(read(reference)),
        "num_items_in_batch": torch.tensor(sum(map(len, ANSWERS))),
    }
    rows = [
        Experience((Span.answer(PROMPT, answer),), logprobs, None, advantage, None, frozen)
        for answer, logprobs, advantage, frozen in zip(ANSWERS, old, advantages, read(reference), strict=True)
    ]
    assert_same(PolicyLoss(0.2, 0.7, 0.04), rows, llama, trainer.compute_loss(model, batch), model)
