import json
from pathlib import Path

import pytest
from transformers import AutoModelForCausalLM, AutoTokenizer

import charter
from charter.data_prep.readers.sources import read_source
from charter.data_prep.settings import Source
from charter.training.models.folder import ModelFolder
from charter.training.settings import PretrainSettings
from charter.training.stages.corpus import windows
from charter.training.stages.pretrain import pretrain
from tests.tiny import CORPUS

QA = Path(__file__).parents[2] / "qa_ru.txt"
RECORDS = read_source(Source(source="qa"), QA, "documents").records
TINY = {"width": 24, "heads": 3, "feed_forward": 40, "layers": 1, "context": 128, "vocabulary": 300}


def test_by_default_it_learns_forty_russian_pairs_by_heart_and_sft_takes_the_same_file(in_process, tmp_path):
    model = charter.run("pretrain", [f"data={QA}", "wandb=disabled"], out=tmp_path / "run").policy()
    pairs, talk = [[turn.content for turn in record.messages] for record in RECORDS], charter.chat(model)

    def answers(remembering):
        for number, (question, answer) in enumerate(pairs):
            talk.messages = talk.messages if number % remembering else []
            yield talk.say(question) == answer

    assert len(pairs) == 40 and sum(answers(1)) >= 36 and sum(answers(4)) >= 36

    tokenizer, plain = AutoTokenizer.from_pretrained(model), AutoModelForCausalLM.from_pretrained(model)
    asked = tokenizer.apply_chat_template([{"role": "user", "content": pairs[0][0]}], return_tensors="pt")
    assert tokenizer.decode(plain.generate(**asked, max_new_tokens=99)[0]) == "{}<VOP>{}<END>".format(*pairs[0])
    tuned = charter.run("sft", [f"model={model}", f"data={QA}", "wandb=disabled"], out=tmp_path / "sft")
    assert tuned.summary("sft")["counts"]["kept"] == 40


def test_it_builds_the_shape_that_it_is_given_and_resumes_exactly_with_dropout(workspace):
    def settings_for(dropout):
        trainer = {"dtype": "float32", "epochs": 2, "checkpoint_every": 2}
        return PretrainSettings(data="d", dropout=dropout, trainer=trainer, **TINY)

    pretrain(RECORDS, settings := settings_for(0.3), whole := workspace(settings, "whole"))
    config = json.loads((whole.folder / "model/config.json").read_text())
    keys = ("hidden_size", "num_attention_heads", "intermediate_size", "num_hidden_layers", "max_position_embeddings")
    assert [config[key] for key in (*keys, "vocab_size", "hidden_dropout")] == [*TINY.values(), 0.3]

    (crashing := workspace(settings)).journal.crash_at = 4
    with pytest.raises(crashing.journal.Crash):
        pretrain(RECORDS, settings, crashing)
    pretrain(RECORDS, settings, resumed := workspace(settings))
    assert resumed.journal.steps == {step: whole.journal.steps[step] for step in (3, 4, 5, 6)}
    pretrain(RECORDS, settings_for(0), plain := workspace(settings, "plain"))
    assert plain.journal.steps[1]["loss"] != whole.journal.steps[1]["loss"]


def test_running_text_is_learned_with_lamb_in_bfloat16_and_validated_on_paragraphs_held_out(in_process, tmp_path):
    (tmp_path / "book.txt").write_text("\n\n".join(f"{n}. {CORPUS[n % 3]}" for n in range(60)))
    given = [f"data={tmp_path / 'book.txt'}", "held_out=0.1", "wandb=disabled", *(f"{k}={v}" for k, v in TINY.items())]
    given += ["trainer.optimizer=lamb", "trainer.dtype=bfloat16", "trainer.epochs=40", "trainer.lr=0.1"]
    assert (
        charter.run("pretrain", given, out=tmp_path / "run").summary("pretrain")["results"]["validation_accuracy"] > 0.5
    )


@pytest.mark.parametrize("length", [2, 7, 999])
def test_windows_hold_every_token_once_and_a_special_token_in_the_text_stays_text(length, llama):
    chat, texts = ModelFolder(llama).chat, ["hello world", "a <|end|> b", CORPUS[2]]
    spans = [row.spans[0] for row in windows(texts, chat, length)]
    stream = [spans[0].tokens[0], *(token for span in spans for token in span.targets)]
    assert chat.tokenizer.decode(stream) == "".join(f"{text}<|end|>" for text in texts) and stream.count(1) == 3
    assert max(len(span.tokens) for span in spans) < length


@pytest.mark.parametrize(("size", "width", "epochs"), [(4_000, 128, 200), (10**6, 256, 20), (10**9, 768, 1)])
def test_the_model_grows_and_the_epochs_fall_with_the_text(size, width, epochs):
    settings = PretrainSettings(data="d")
    assert (settings.dimensions(size).width, settings.training(size, max(3, size // 2000)).epochs) == (width, epochs)
