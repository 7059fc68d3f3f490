import pytest

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.sources import read_source
from charter.data_prep.settings import Source


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("types.txt", "\ufeffTax law\r\n\r\n  Cookery \r\n"),
        ("types.csv", "Question Type;Topic\nTax law;\nCookery;\n"),
        ("types.json", '["Tax law", {"question_type": "Cookery"}]'),
    ],
)
def test_a_users_types_are_read_from_any_container(name, content, tmp_path):
    (path := tmp_path / name).write_text(content)
    records = read_source(Source(source=name), path, "question_types").records
    assert [record.description for record in records] == ["Tax law", "Cookery"]


def test_prompts_are_not_taken_for_types(tmp_path):
    (path := tmp_path / "prompts.jsonl").write_text('{"prompt": "Why?"}')
    with pytest.raises(CharterError, match="no 'question_type'; the row has only: prompt"):
        read_source(Source(source="prompts"), path, "question_types")
