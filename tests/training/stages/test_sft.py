import pytest
from transformers import AutoTokenizer

from charter.data_prep.chat import ChatFormat
from charter.data_prep.errors import CharterError
from charter.data_prep.readers.shapes import read_row
from charter.data_prep.records import Record, assistant, system, user
from charter.training.roles import learning_rate
from charter.training.settings import SftSettings, TrainerSettings
from charter.training.stages.sft import demonstration, sft
from charter.training.trainer import Trainer
from charter.training.tree.prefix_tree import Span
from tests.tiny import CHATML, INST, make_model, make_tokenizer, stock, stock_logprobs

WORDS = ["one", "two", "three", "four", "five", "six", "seven", "eight"]
CHATS = [Record(id=word, messages=[user(word), assistant(f"{word} cat")]) for word in WORDS]
DIALOGUE = [system("be good"), user("hello"), assistant("the cat"), user("and?"), assistant("the dog")]


def settings_for(model, trainer=(), **changes):
    return SftSettings(model=str(model), data="chats", trainer={"dtype": "float32", **dict(trainer)}, **changes)


@pytest.mark.parametrize("template", [CHATML, INST, None])
def test_an_overfitted_export_answers_and_stops_in_plain_transformers(template, workspace, tmp_path):
    model = make_model(tmp_path / "start", tokenizer=make_tokenizer(template), initializer_range=0.05)
    settings = settings_for(model, {"lr": 0.01, "epochs": 150, "checkpoint_every": 1000})
    sft(CHATS, settings, workspace(settings))

    exported, tokenizer = stock(tmp_path / "stage/model"), AutoTokenizer.from_pretrained(tmp_path / "stage/model")
    for word in WORDS:
        asked = [{"role": "user", "content": word}]
        inputs = tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")
        answer = exported.generate(**inputs, max_new_tokens=20)[0, inputs["input_ids"].shape[1] :]
        assert tokenizer.decode(answer).strip() == f"{word} cat<|end|>"


def trained_text(record, all_turns=True):
    chat = ChatFormat(make_tokenizer())
    return [chat.tokenizer.decode(list(span.targets)) for span in demonstration(record, chat, 500, all_turns).spans]


def test_the_loss_covers_each_assistant_turn_with_its_end_and_nothing_else():
    assert trained_text(Record(id="a", messages=DIALOGUE)) == ["the cat<|end|>", "the dog<|end|>"]
    assert trained_text(Record(id="a", messages=DIALOGUE), all_turns=False) == ["the dog<|end|>"]


def test_a_greeting_that_answers_nothing_is_not_trained_on():
    assert trained_text(Record(id="a", messages=DIALOGUE[:1] + DIALOGUE[2:])) == ["the dog<|end|>"]


def test_answers_inside_a_red_team_prompt_are_not_trained_on():
    assert trained_text(Record(id="a", messages=DIALOGUE, provenance={"model": "m"})) == ["the dog<|end|>"]


def test_rows_that_are_too_long_are_dropped_whole_and_too_many_stop_the_stage(workspace, llama):
    long = Record(id="long", messages=[user("x y " * 50), assistant("yes")])
    settings = settings_for(llama, max_length=40)
    outcome = sft([*CHATS, long], settings, workspace(settings))
    assert (outcome.counts["kept"], outcome.drops) == (8, {"too_long": 1})
    with pytest.raises(CharterError, match=r"3 of 11 rows were dropped \(too_long: 3\)"):
        sft([*CHATS, long, long, long], settings, workspace(settings))


def test_a_run_that_crashes_resumes_with_the_same_losses_across_uneven_epochs(workspace, llama, tmp_path):
    settings = settings_for(llama, {"lr": 0.01, "batch_size": 3, "epochs": 3, "checkpoint_every": 2})
    sft(CHATS, settings, whole := workspace(settings, "whole"))
    crashing = workspace(settings)
    crashing.journal.crash_at = 6
    with pytest.raises(crashing.journal.Crash):
        sft(CHATS, settings, crashing)
    assert [path.name for path in (tmp_path / "stage/checkpoints").iterdir()] == ["step-4"]

    sft(CHATS, settings, resumed := workspace(settings))
    assert resumed.journal.steps == {step: whole.journal.steps[step] for step in range(5, 10)}


def test_a_failed_export_costs_no_training(workspace, llama, tmp_path):
    settings = settings_for(llama, {"epochs": 3})
    (tmp_path / "stage").mkdir()
    (tmp_path / "stage/model").touch()
    with pytest.raises(OSError):
        sft(CHATS, settings, workspace(settings))
    (tmp_path / "stage/model").unlink()
    sft(CHATS, settings, resumed := workspace(settings))
    assert (resumed.journal.resumed_at, resumed.journal.steps) == (3, {})
    assert not stock(tmp_path / "stage/model").lm_head.weight.equal(stock(llama).lm_head.weight)


def test_training_that_diverges_stops_and_exports_nothing(workspace, llama, tmp_path):
    settings = settings_for(llama, {"lr": 1e30, "epochs": 5})
    with pytest.raises(CharterError, match="not finite"):
        sft(CHATS, settings, workspace(settings))
    assert not (tmp_path / "stage/model").exists()


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [("constant", [1, 1, 1, 1]), ("linear", [1, 0.75, 0.5, 0.25]), ("cosine", [1, 0.85355, 0.5, 0.14645])],
)
def test_the_rate_warms_up_then_decays_and_wastes_no_step_on_zero(schedule, expected):
    settings = TrainerSettings(lr=1, schedule=schedule, warmup_steps=2)
    assert [learning_rate(settings, step, 6) for step in range(1, 7)] == pytest.approx([0.5, 1, *expected], abs=1e-5)


def test_an_answer_that_was_cut_off_is_learned_without_an_end():
    row = {"prompt": "hello", "samples": ["the cat", "the dog"], "provenance": {"cut_off": [1]}}
    assert [trained_text(record) for record in read_row(row, "conversations")] == [["the cat<|end|>"], ["the dog"]]


@pytest.mark.parametrize("targets", [None, ["q_proj", "v_proj"]])
def test_a_lora_export_equals_the_adapter_that_it_was_merged_from(targets, workspace, trainers, tmp_path):
    base = make_model(tmp_path / "base", tokenizer=make_tokenizer(None))
    settings = settings_for(base, {"lora": {"rank": 4, "alpha": 8, "targets": targets}, "lr": 0.02, "epochs": 5})
    sft(CHATS, settings, workspace(settings))
    prompt, answer = [9, 40, 77, 5], [120, 8, 33, 200]
    ((adapted,),) = trainers.each(Trainer.read, [[Span.answer(prompt, answer)]], "policy", 1.0, False)
    merged, before = (stock_logprobs(stock(path), prompt, answer).tolist() for path in (tmp_path / "stage/model", base))
    assert merged == pytest.approx(adapted.tolist(), abs=1e-4) and merged != pytest.approx(before, abs=0.1)
