import pytest

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.sources import read_source
from charter.data_prep.settings import Source

CLEAN = "Привет! <VOP>\nЗдравствуйте!\n\nЧем помочь? <END>\nHuman: 007 <VOP>\nNA <END>\n"  # noqa: RUF001
EXCHANGES = [["Привет!", "Здравствуйте!\n\nЧем помочь?"], ["Human: 007", "NA"]]  # noqa: RUF001


@pytest.fixture
def read(tmp_path):
    def read(text, shape="conversations"):
        (tmp_path / "qa.txt").write_bytes(text.encode())
        return read_source(Source(source="qa.txt"), tmp_path / "qa.txt", shape)

    return read


@pytest.mark.parametrize("shape", ["conversations", "documents"])
@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(">\n", ">  \t\n\n"),
        CLEAN.replace(" <", "\n<").rstrip(),
        CLEAN.replace(" <VOP>\n", "<vop>"),
        CLEAN.replace(" <VOP>\n", " <VOP> ").replace("NA <END>", "NA\n<END>"),
    ],
)
def test_exchanges_read_the_same_however_they_are_typed(read, text, shape):
    assert [[turn.content for turn in record.messages] for record in read(text, shape).records] == EXCHANGES


@pytest.mark.parametrize(
    ("tail", "problem"),
    [
        ("Why?\nBecause. <END>\n", "qa.txt:7: there is no <VOP>"),
        ("Why? <VOP>\nBecause.\nHow? <VOP>\nSo. <END>\n", "qa.txt:7: there is a second <VOP>"),
        ("\nWhy? <VOP>\nBecause.\n", "qa.txt:8: the file ends before"),
        ("Why? <VOP>\n<END>\n", "qa.txt:7: an answer is empty"),
    ],
)
def test_a_missing_marker_is_reported_by_line(read, tail, problem):
    with pytest.raises(CharterError, match=problem):
        read(CLEAN + tail)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"war.txt": "a", "the-night-train.md": "b"}, ["b", "a"]),
        ({"train.txt": "a", "test.txt": "b"}, ["a"]),
        ({"rows.csv": "text\na\nlonger than five", "README.md": "b"}, ["a"]),
    ],
)
def test_a_folder_of_running_text_gives_its_prose_unless_it_has_rows(files, expected, tmp_path):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    records = read_source(Source(source="folder", max_chars=5), tmp_path, "documents").records
    assert [record.text for record in records] == expected


def test_a_file_with_no_markers_is_prompts_or_running_text(read):
    text = "What does <END> mean?\nIs <VOP> a tag?\n\n\nThird line\n"
    assert len(read(text, "prompts").records) == 3
    assert [record.text for record in read(text, "documents").records] == text.strip().split("\n\n\n")
