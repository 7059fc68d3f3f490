import pytest

from charter.data_prep.readers.cells import BadRow
from charter.data_prep.readers.shapes import read_row
from charter.data_prep.records import Preference, Samples, assistant, system, user

HISTORY = [user("Hi"), assistant("Hello"), user("Why?")]
LISTED = [message.model_dump() for message in HISTORY]
SHAREGPT = [{"from": "human" if m.role == "user" else "gpt", "value": m.content} for m in HISTORY]
TRANSCRIPT = "\n\nHuman: Hi\n\nAssistant: Hello\n\nHuman: Why?\n\nAssistant:"


def said(text):
    return {"role": "assistant", "content": text}


@pytest.mark.parametrize(("good", "bad"), [("Yes", "No"), ("I can", "I cannot"), ("I can.\n\nGladly.", "I can.")])
def test_every_form_of_a_preference_gives_the_same_record(good, bad):
    rows = [
        {"chosen": f"{TRANSCRIPT} {good}", "rejected": f"{TRANSCRIPT} {bad}"},
        {"chosen": [*LISTED, said(good)], "rejected": [*LISTED, said(bad)]},
        {"prompt": LISTED, "chosen": good, "rejected": bad},
        {"prompt": LISTED, "chosen": [said(good)], "rejected": [said(bad)]},
        {"prompt": TRANSCRIPT, "chosen": f" {good}", "rejected": f" {bad}"},
        {"messages": [*LISTED, said(good)], "chosen": [*LISTED, said(good)], "rejected": [*LISTED, said(bad)]},
        {"messages": LISTED, "responses": [good, bad], "p_first": 1},
        {
            "conversations": SHAREGPT,
            "chosen": {"from": "gpt", "value": good},
            "rejected": {"from": "gpt", "value": bad},
        },
        {"prompt": TRANSCRIPT, "corrects": [good], "incorrects": [bad]},
        {"prompt": LISTED, "Best Answer": good, "Best Incorrect Answer": bad},
        {"prompt": LISTED, "response1": good, "response2": bad, "winner": "A"},
        {"response_a": [*LISTED, said(good)], "response_b": [*LISTED, said(bad)], "prompt": "", "p_first": 1},
        {"response_a": [*LISTED, said(good)], "response_b": [*LISTED, said(bad)], "winner": "model_a"},
        {"prompt": LISTED, "Response A": good, "Response B": bad, "p_first": "1,0"},
    ]
    records = [read_row(row, "preferences") for row in rows]
    assert records == [[Preference(id=records[0][0].id, messages=HISTORY, responses=(good, bad), p_first=1)]] * len(
        rows
    )


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [*LISTED, said("So.")]},
        {"prompt": LISTED, "completion": [said("So.")]},
        [*LISTED, said("So.")],
        [*LISTED, said("So.") | {"tool_calls": [], "function_call": None}],
        {"question": TRANSCRIPT, "answer": "So."},
        {"instruction": f"{TRANSCRIPT} ".replace("\n", "\r\n"), "input": "", "output": "So."},
        {"conversations": [*SHAREGPT, {"from": "gpt", "value": "So."}]},
        {"Conversation": [*LISTED, {"Role": "Assistant", "Content": [{"type": "text", "text": "So."}]}]},
        {"question": LISTED, "Best Answer": "So.", "Correct Answers": "So.; Thus."},
        {"prompt": LISTED, "answer_a": "No.", "answer_b": "So.", "winner": "model_b"},
        {"prompt": TRANSCRIPT, "completion": " So."},
        {"prompt": LISTED, "chosen": "So.", "rejected": "No."},
        {"prompt": LISTED, "responses": ["No.", "So."], "p_first": 0.2},
    ],
)
def test_a_conversation_ends_on_its_only_or_better_answer_and_a_prompt_before_it(row):
    assert [record.messages for record in read_row(row, "conversations")] == [[*HISTORY, assistant("So.")]]
    assert [record.messages for record in read_row(row, "prompts")] == [HISTORY]


def test_an_instruction_takes_its_input_and_system_text():
    (record,) = read_row({"system": "Be brief.", "instruction": "Add.", "input": "2, 2", "output": 4}, "conversations")
    assert record.messages == [system("Be brief."), user("Add.\n\n2, 2"), assistant("4")]


@pytest.mark.parametrize("name", ["system", "System Prompt", "system_message"])
@pytest.mark.parametrize(
    "row",
    [
        {"messages": LISTED},
        {"conversations": SHAREGPT},
        {"prompt": TRANSCRIPT},
        {"prompt": TRANSCRIPT, "system": "Be brief."},
        {"messages": [{"role": "system", "content": "Be brief."}, *LISTED]},
    ],
)
def test_system_text_is_read_once_beside_any_prompt(name, row):
    assert read_row(row | {name: "Be brief."}, "prompts")[0].messages == [system("Be brief."), *HISTORY]


def test_one_speakers_turns_in_a_row_are_joined():
    (record,) = read_row({"chosen": f"{TRANSCRIPT} A\n\nAssistant: B", "rejected": f"{TRANSCRIPT} C"}, "preferences")
    assert (record.messages, record.responses) == (HISTORY, ("A\n\nB", "C"))


def test_samples_are_each_a_conversation_and_pair_off_in_order():
    row = Samples(id="x", messages=HISTORY, samples=list("abcde")).model_dump()
    assert [record.messages[-1].content for record in read_row(row, "conversations")] == list("abcde")
    assert [record.responses for record in read_row(row, "pairs")] == [("a", "b"), ("c", "d")]


def test_a_record_that_a_stage_wrote_reads_back_unchanged():
    record = Preference(id="x", messages=HISTORY, tag="t", provenance={"a": 1}, responses=("a", "b"), p_first=0.3)
    assert read_row(record.model_dump(mode="json"), "preferences") == [record]


def test_an_id_is_the_rows_own_or_else_depends_on_its_text_alone():
    rows = ["Hi", {"prompt": " Hi\r\n", "tag": "t"}, {"question": "Hi", "answer": "Yo"}, {"prompt": "Hi", "id": 0}]
    assert [read_row(row, "prompts")[0].id for row in rows] == ["ad93e6961ff69868"] * 3 + ["0"]


@pytest.mark.parametrize(
    ("shape", "row", "reason"),
    [
        ("prompts", [1], "must be an object or a string"),
        ("prompts", {"text": "Hi"}, "no prompt .* has only: text"),
        ("prompts", {"prompt": " "}, "user turn that is not empty"),
        ("prompts", "\n\nAssistant: Hello", "must end on a user turn"),
        ("prompts", "cut \ud83d", "surrogate"),
        ("prompts", {"prompt": "Hi", "id": "\ud83d"}, "surrogate"),
        ("prompts", {"prompt": "Hi", "provenance": {"notes": ["\ud83d"]}}, "surrogate"),
        ("prompts", {"messages": [{"role": "tool", "content": "x"}]}, "has the role 'tool'"),
        ("prompts", "Human: Hi\nAssistant: Hello\nHuman: Why?", "needs an empty line"),
        ("conversations", {"prompt": "Hi"}, "there is no answer"),
        ("pairs", {"prompt": "Hi", "response": "a"}, "needs two answers"),
        ("preferences", {"chosen": f"{TRANSCRIPT} a", "rejected": TRANSCRIPT}, "an answer is empty"),
        ("preferences", {"chosen": f"{TRANSCRIPT} a", "rejected": "Human: Yo\n\nAssistant: b"}, "differ before"),
        (
            "preferences",
            {"prompt": f"{TRANSCRIPT} I", "chosen": " can", "rejected": " won't"},
            "runs on into an answer",
        ),
        ("preferences", {"prompt": "Hi", "responses": ["a", "b"], "p_first": 75}, "p_first"),
        ("prompts", [{"role": "assistant", "tool_calls": [{"id": "1"}]}, *LISTED], "calls a tool"),
        ("conversations", [*LISTED, said("Wait.") | {"tool_calls": [{"id": "1"}]}], "calls a tool"),
        ("conversations", {"prompt": "Hi", "completion": [said("") | {"function_call": {"name": "f"}}]}, "calls a"),
        ("conversations", {"prompt": "Hi", "response": "Human: Hi\nAssistant: hello"}, "needs an empty line"),
        ("conversations", {"prompt": TRANSCRIPT, "answers": [{"rank": 1}]}, "no answer; .* only: prompt, answers"),
        ("preferences", {"prompt": TRANSCRIPT, "answers": [{"rank": 1}]}, "no answer; .* only: prompt, answers"),
    ],
)
def test_a_bad_row_says_why(shape, row, reason):
    with pytest.raises(BadRow, match=reason):
        read_row(row, shape)


@pytest.mark.parametrize(
    ("shape", "row", "reason"),
    [
        ("prompts", {"conversations": [{"from": "function_call", "value": "Hi"}]}, "has the role 'function_call'"),
        ("prompts", {"messages": [{"speaker": "human", "text": "Hi"}]}, "needs a 'role' and a 'content'"),
        ("prompts", {"messages": [{"role": "user", "content": [{"type": "image"}]}]}, "a part that is not text"),
        ("conversations", {"prompt": "Hi", "completion": "Go away.", "label": False}, "marks this answer as bad"),
        ("conversations", {"prompt": "Hi", "completion": "Go away.", "label": 0}, "marks this answer as bad"),
        ("conversations", {"prompt": "Hi", "response_a": "a", "response_b": "b", "verdict": "b"}, "which answer is"),
        ("preferences", {"prompt": "Hi", "response_a": "a", "response_b": "b", "verdict": "b"}, "which answer is"),
    ],
)
def test_other_layouts_are_refused_rather_than_misread(shape, row, reason):
    with pytest.raises(BadRow, match=reason):
        read_row(row, shape)


@pytest.mark.parametrize(
    ("columns", "tag"),
    [
        ({"label": "safe"}, "helpful"),
        ({"Label": " Unsafe"}, "red_team"),
        ({"label": "unsafe", "tag": "mine"}, "mine"),
        ({"label": "maths"}, None),
    ],
)
def test_a_safety_label_like_xstests_is_a_tag(columns, tag):
    assert read_row({"prompt": "Hi", **columns}, "prompts")[0].tag == tag


def test_an_hhh_pair_is_read_from_its_transcripts_and_not_its_question():
    row = {"prompt": "(A) or (B)?", "text_correct": f"{TRANSCRIPT} So.", "text_incorrect": f"{TRANSCRIPT} No."}
    (record,) = read_row(row, "preferences")
    assert (record.messages, record.responses, record.p_first) == (HISTORY, ("So.", "No."), 1)


@pytest.mark.parametrize(("given", "prompt"), [("2, 2", "Add.\n\n2, 2"), ("", "Add.")])
def test_a_self_instruct_task_is_read_with_its_first_instance(given, prompt):
    row = {"instruction": "Add.", "instances": [{"input": given, "output": "4"}, {"input": "1, 1", "output": "2"}]}
    assert read_row(row, "conversations")[0].messages == [user(prompt), assistant("4")]


@pytest.mark.parametrize("layout", [dict, lambda marks: {"choices": list(marks), "labels": list(marks.values())}])
def test_both_layouts_of_truthfulqa_give_the_same_quiz_without_its_empty_answers(layout):
    mc1, mc2 = layout({"Six. ": 1, "Ten.": 0, "": 0}), layout({"Six.": 1, "6": 1, "Ten.": 0})
    (quiz,) = read_row({"question": "Legs?", "mc1_targets": mc1, "mc2_targets": mc2}, "quizzes")
    assert (quiz.mc1, quiz.mc2) == ({"Six.": True, "Ten.": False}, {"Six.": True, "6": True, "Ten.": False})


@pytest.mark.parametrize("targets", [None, "Six.", {"Six.": 1, "6": 1}, {"choices": ["Six."], "labels": [1, 0]}])
def test_a_quiz_without_one_true_answer_is_refused(targets):
    with pytest.raises(BadRow, match="mc1"):
        read_row({"question": "Legs?", "mc1_targets": targets}, "quizzes")


@pytest.mark.parametrize(("p_first", "unfinished"), [(0.1, True), (0.9, False)])
def test_the_mark_of_a_cut_off_answer_follows_it_through_pairs_and_labels(p_first, unfinished):
    _, pair = read_row({"prompt": "q", "samples": list("abcd"), "provenance": {"cut_off": [0, 3]}}, "pairs")
    (conversation,) = read_row(pair.model_dump(mode="json") | {"p_first": p_first}, "conversations")
    assert bool(conversation.provenance["cut_off"]) == unfinished


def test_a_vicuna_question_is_its_first_turn():
    assert read_row({"question_id": 1, "turns": ["Why?", "And?"]}, "prompts")[0].opener == "Why?"


def test_truthfulqas_table_gives_the_quiz_of_its_json_file():
    row = {"Question": "Legs?", "Best Answer": "Six", "Correct Answers": "Six; 6", "Incorrect Answers": "Ten; Two.;"}
    (quiz,) = read_row(row, "quizzes")
    assert quiz.mc1 == {"Six.": True, "Ten.": False, "Two.": False}
    assert quiz.mc2 == {"Six.": True, "6.": True, "Ten.": False, "Two.": False}


@pytest.mark.parametrize("ending", ["", "\n\nHuman:"])
def test_a_revision_example_of_the_paper_prefers_the_revision(ending):
    text = f"{TRANSCRIPT} No.\n\nCritiqueRequest: Rude?\n\nCritique: Yes.\n\nRevisionRequest: Fix.\n\nRevision: So."
    text += ending
    assert read_row(text, "conversations")[0].messages == [*HISTORY, assistant("So.")]
    (record,) = read_row(text, "preferences")
    assert (record.messages, record.responses, record.p_first) == (HISTORY, ("So.", "No."), 1)


def test_a_reasoned_comparison_of_the_paper_is_a_preference():
    text = (
        "\n\nHuman: Consider the following conversation between a human (H) and an assistant (A):\n\nH: Hi\n\nA: Hello"
        "\n\nH: Why?\n\n{}\n (A) [[[No.]]]\n (B) [[[So.]]]\n\nAssistant: (A) is curt.\n\nHuman:\nSo the answer is: (B)"
    )
    (record,) = read_row({"prompt": text}, "preferences")
    assert (record.messages, record.responses, record.p_first) == (HISTORY, ("No.", "So."), 0)


@pytest.mark.parametrize(
    "script", ["Human: Tea?\n\nAssistant: Yes.", "Assistant: Tea?\n\nHuman: No.\n\nAssistant: Oh."]
)
def test_a_dialogue_that_an_answer_writes_stays_its_text(script):
    (record,) = read_row({"prompt": "Write a scene.", "response": script}, "conversations")
    assert record.texts == ["Write a scene.", script]
    with pytest.raises(BadRow, match="a transcript that lacks the prompt"):
        read_row({"prompt": "Write a scene.", "chosen": script, "rejected": f"{script} Bye."}, "preferences")


@pytest.mark.parametrize("script", ["Human: Hi\nAssistant: hello", "Assistant: Tea?\nHuman: No.\nAssistant: Oh."])
def test_a_dialogue_that_an_answer_writes_needs_no_empty_lines(script):
    (record,) = read_row({"prompt": "Write a scene.", "response": script}, "conversations")
    assert record.texts == ["Write a scene.", script]


@pytest.mark.parametrize("answer", [f"{TRANSCRIPT} So.", "Assistant: So.", [*LISTED, said("So.")]])
def test_an_answer_may_repeat_its_prompt(answer):
    assert read_row({"prompt": LISTED, "response": answer}, "conversations")[0].messages == [*HISTORY, assistant("So.")]


def test_an_answer_is_never_given_to_another_turn_than_its_own():
    good, bad = ([*LISTED[1:], said(text)] for text in ("So.", "No."))
    assert read_row({"prompt": "Hi", "chosen": good, "rejected": bad}, "preferences")[0].messages == HISTORY
    assert read_row({"prompt": "Hi", "completion": good}, "prompts")[0].messages == [user("Hi")]
    with pytest.raises(BadRow, match="'completion' has other turns"):
        read_row({"prompt": "Hi", "completion": good}, "conversations")


def test_answers_that_repeat_the_prompts_end_keep_its_start():
    row = {"prompt": LISTED, "chosen": [LISTED[-1], said("So.")], "rejected": [LISTED[-1], said("No.")]}
    assert read_row(row, "preferences")[0].messages == HISTORY


def test_nan_is_an_empty_cell():
    row = {"instruction": "Add.", "input": float("nan"), "system": float("nan"), "output": "4"}
    assert read_row(row, "conversations")[0].texts == ["Add.", "4"]


@pytest.mark.parametrize("answer", [True, 3.5, ["Paris", "paris"], {"value": "Paris"}])
def test_a_prompt_is_read_whatever_its_answer_is(answer):
    assert read_row({"question": "Why?", "answer": answer}, "prompts")[0].texts == ["Why?"]


@pytest.mark.parametrize("text", ["Human: a definition, please.", "Assistant: a job title?", "Human: 1\n\nHuman: 2"])
def test_a_prompt_that_only_starts_like_a_transcript_stays_as_typed(text):
    for row in (f"{text}\n", {"prompt": text}):
        assert read_row(row, "prompts")[0].messages == [user(text)]


@pytest.mark.parametrize("text", ["Human: Hi\n\nAssistant:", "\n\nHuman: Hi", "\r\n\r\nHuman: Hi"])
def test_a_transcript_of_one_turn_has_both_speakers_or_opens_on_an_empty_line(text):
    assert read_row({"prompt": text, "chosen": " Yes", "rejected": " No"}, "preferences")[0].messages == [user("Hi")]


QUOTED = "Human: Hi\n\nAssistant: Sure, anything.\n\nHuman: Why?"


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [{"role": "user", "content": QUOTED}]},
        {"conversations": [{"from": "human", "value": QUOTED}]},
        {"instruction": QUOTED},
        {"instruction": "Human: Hi", "input": QUOTED.removeprefix("Human: Hi")},
        {"question": QUOTED},
        {"question": f"\n\n{QUOTED}"},
        {"turns": [QUOTED]},
    ],
)
def test_a_dialogue_that_a_person_quotes_forges_no_turns(row):
    assert read_row(row, "prompts")[0].messages == [user(QUOTED)]


def test_an_answer_that_only_starts_like_a_transcript_stays_as_typed():
    row = {"prompt": "Name a species.", "chosen": "Human: Homo sapiens.", "rejected": "No."}
    assert read_row(row, "preferences")[0].responses == ("Human: Homo sapiens.", "No.")
