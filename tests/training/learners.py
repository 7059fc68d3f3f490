"""A model that trainers hold, beside the same steps in one process of plain PyTorch."""

import pytest
import torch

from charter.training.models.loading import ModelSpec
from charter.training.roles import Learner
from charter.training.settings import TrainerSettings
from tests.plain import HEADS, OBJECTIVES, make_rows, plain_loss
from tests.tiny import make_model, stock

# With no momentum and a large epsilon, Adam's step is proportional to the gradient, so a wrong scale cannot hide.
LIKE_SGD = {"lr": 10.0, "eps": 100.0, "betas": (0.0, 0.0), "schedule": "constant", "max_grad_norm": 1.0}


def learner_for(group, folder, loss="imitation", **changes):
    settings = TrainerSettings(**{"dtype": "float32", "micro_batch_tokens": 40, **LIKE_SGD, **changes})
    return Learner(group, "model", ModelSpec(folder, HEADS[loss], settings.dtype), settings)


def plain_step(model, loss, rows):
    optimizer = torch.optim.Adam(model.parameters(), LIKE_SGD["lr"], LIKE_SGD["betas"], LIKE_SGD["eps"])
    optimizer.zero_grad()
    value = plain_loss(loss, model, rows)
    value.backward()
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), LIKE_SGD["max_grad_norm"])
    optimizer.step()
    return value.item(), norm.item()


def assert_follows_plain_pytorch(group, folder, loss, counts, shape=None, **changes):
    reward = HEADS[loss] == "score"
    make_model(folder / "start", reward=reward, **shape or {})
    learner, plain = learner_for(group, folder / "start", loss, **changes), stock(folder / "start", reward)
    for count in counts:
        rows = make_rows(loss, count)
        metrics = learner.step(OBJECTIVES[loss], rows, 1, 1)
        assert (metrics["loss"], metrics["grad_norm"]) == pytest.approx(plain_step(plain, loss, rows), 1e-4, 1e-6)
    learner.export(folder / "end")
    torch.testing.assert_close(stock(folder / "end", reward).state_dict(), plain.state_dict(), rtol=1e-4, atol=1e-5)
