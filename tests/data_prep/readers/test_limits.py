import gzip
import json

import pytest

from charter.data_prep.constitution import read_constitution
from charter.data_prep.errors import CharterError
from charter.data_prep.readers.sources import read_source
from charter.data_prep.readers.text import MAX_DEPTH, MAX_ROW
from charter.data_prep.settings import Source


def read(path):
    return read_source(Source(source=path.name), path, "prompts")


@pytest.mark.parametrize(
    ("name", "start", "filling"),
    [
        ("a.jsonl", '"a"\n"', "x"),
        ("a.json", '["a",\n"', "x"),
        ("a.txt", "a\n", "x"),
        ("a.txt", "q <VOP> a <END>\n", "x" * 1023 + "\n"),
        ("a.csv", 'prompt\n"', "x" * 1023 + "\n"),
    ],
    ids=range(5),
)
def test_a_row_past_the_limit_is_refused_before_the_rest_is_read(tmp_path, name, start, filling):
    """Reading on would meet the broken end of the archive, and give another message."""
    block = gzip.compress((filling * (2**20 // len(filling))).encode())
    (path := tmp_path / f"{name}.gz").write_bytes(gzip.compress(start.encode()) + block * 40 + b"broken")
    with pytest.raises(CharterError, match=rf"\.gz:2: a row is longer than the limit of {MAX_ROW:,}"):
        read(path)


@pytest.mark.parametrize(("name", "around"), [("a.jsonl", "{}"), ("a.json", "[{}]")])
@pytest.mark.parametrize("depth", [MAX_DEPTH + 1, 100_000])
def test_nesting_is_read_up_to_the_limit_and_refused_past_it(tmp_path, name, around, depth):
    def nested(levels):
        row = '{"prompt": "[[q", "notes": ' + "[" * (levels - 1) + "]" * (levels - 1) + "}"
        (tmp_path / name).write_text(around.format(row))
        return tmp_path / name

    assert read(nested(MAX_DEPTH)).records[0].opener == "[[q"
    with pytest.raises(CharterError, match=f"{name}:1.*nested deeper than the limit of {MAX_DEPTH}"):
        read(nested(depth))


def test_brackets_in_text_are_not_nesting(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(json.dumps("[" * 500) + "\n" + json.dumps({"prompt": "{" * 500}))
    assert [len(record.opener) for record in read(path).records] == [500, 500]


ALIASES = "a0: &a0 [Be kind.]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- Be kind.\n" * 100_000, "longer than the limit of 1,048,576"),
        ("[" * 100_000, "nested deeper"),
        (ALIASES, "with its aliases written out"),
        ("&a [*a]", "recursive"),
    ],
    ids=["long", "deep", "aliases", "cycle"],
)
def test_a_constitution_has_limits_too(tmp_path, text, message):
    (path := tmp_path / "rules.yaml").write_text(text)
    with pytest.raises(CharterError, match=message):
        read_constitution(path)
