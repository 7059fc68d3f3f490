from functools import partial

import pytest
import torch
from transformers import AutoTokenizer

from charter.data_prep.records import Preference, assistant, user
from charter.data_prep.shelf import Shelf
from charter.training.models.folder import ModelFolder
from charter.training.models.loading import ModelSpec, load_model
from charter.training.models.networks import Network
from charter.training.settings import RewardSettings
from charter.training.stages import reward as stage
from charter.training.stages.comparisons import compare, split
from charter.training.tree.prefix_tree import Span
from tests.tiny import CHATML, INST, make_model, make_tokenizer, stock


def pairs(p_good=0.9):
    """Twenty conversations, each labelled after one turn and after two, with the good answer on either side."""
    made = []
    for index in range(20):
        opener = [user(f"question {index}")]
        made += [
            Preference(id=f"{index}a", messages=opener, responses=("good", "bad"), p_first=p_good, tag="short"),
            Preference(
                id=f"{index}b",
                messages=[*opener, assistant("yes"), user("and?")],
                responses=("the bad", "the good"),
                p_first=1 - p_good,
                tag="long",
            ),
        ]
    return made


def settings_for(model, epochs=20, **changes):
    trainer = {"dtype": "float32", "lr": 0.003, "epochs": epochs, "checkpoint_every": 1000}
    return RewardSettings(model=str(model), data="pairs", held_out=0.2, trainer=trainer, **changes)


@pytest.mark.parametrize("template", [CHATML, INST, None])
def test_the_export_scores_in_plain_transformers_as_it_did_in_training(template, workspace, tmp_path):
    settings = settings_for(make_model(tmp_path / "start", tokenizer=make_tokenizer(template), initializer_range=0.05))
    outcome = stage.reward(pairs(), settings, workspace(settings))
    assert outcome.results["accuracy"] == 1
    assert outcome.results["accuracy_by_tag"] == {"long": 1, "short": 1}

    folder = tmp_path / "stage/model"
    talks = [[*pair.messages, assistant(text)] for pair in pairs() for text in pair.responses]
    spans = [Span.whole(ModelFolder(folder).chat.transcript(talk)) for talk in talks[:4]]
    ours = Network(load_model(ModelSpec(folder, "score", "float32")))(spans).values
    model = stock(folder, reward=True)
    for side in ("left", "right"):
        inputs = AutoTokenizer.from_pretrained(folder, padding_side=side).apply_chat_template(
            [[message.model_dump() for message in talk] for talk in talks], padding=True, return_tensors="pt"
        )
        scores = model(**inputs).logits[:, 0] - model.config.score_offset
        torch.testing.assert_close(scores[:4], ours, atol=1e-4, rtol=1e-4)
        assert scores.mean().item() == pytest.approx(0, abs=1e-4)


def test_soft_labels_set_the_size_of_the_gap(workspace, llama):
    settings = settings_for(llama, epochs=40)
    outcome = stage.reward(pairs(p_good=0.6), settings, space := workspace(settings))
    assert space.journal.steps[outcome.counts["steps"]]["loss"] == pytest.approx(0.673, abs=0.005)


def test_no_conversation_is_both_trained_on_and_held_out(llama):
    chat = ModelFolder(llama).chat
    rows = [compare(pair, partial(stage.transcript, chat=chat), 500) for pair in pairs()]
    train, held_out = split(Shelf(rows), settings_for(llama))
    assert (len(train), len(held_out)) == (32, 8)
    assert not {pair.opener for pair in train} & {pair.opener for pair in held_out}


def test_pairs_that_differ_only_past_the_limit_or_not_at_all_are_dropped(workspace, llama):
    late = Preference(id="late", messages=[user("x y " * 60)], responses=("good", "bad"), p_first=1)
    twins = Preference(id="twins", messages=[user("hello")], responses=("good", "good"), p_first=1)
    settings = settings_for(llama, epochs=1, max_length=80)
    assert stage.reward([*pairs(), late, twins], settings, workspace(settings)).drops == {"too_long": 1, "identical": 1}
