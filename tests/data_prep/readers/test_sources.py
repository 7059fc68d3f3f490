import pytest

from charter.data_prep.errors import CharterError
from charter.data_prep.readers.sources import mix, read_source
from charter.data_prep.records import Output, Record, user
from charter.data_prep.settings import Source
from tests.tiny import write_rows


def read(path, shape="prompts", **keys):
    return read_source(Source(source=path.name, **keys), path, shape)


def part(*ids):
    return Output([Record(id=id, messages=[user(id)]) for id in ids])


def test_one_bad_row_in_twenty_is_dropped_and_reported_by_file_and_line(tmp_path, caplog):
    (path := tmp_path / "a.jsonl").write_text('"good"\n\n{broken\n' + '"good"\n' * 18)
    output = read(path)
    assert (len(output.records), output.drops) == (19, {"bad_row": 1})
    assert f"{path}:3: not valid JSON" in caplog.text


def test_more_than_one_bad_row_in_twenty_is_an_error(tmp_path):
    path = write_rows(tmp_path / "a.jsonl", ["good"] * 18 + [{"prompt": ""}])
    with pytest.raises(CharterError, match=r"1 of 19 rows .* limit is 5%:\n  .*a\.jsonl:19: the prompt must end"):
        read(path)


def test_a_limit_keeps_the_first_records_and_a_tag_replaces_theirs(tmp_path):
    path = write_rows(tmp_path / "a.jsonl", [{"id": 1, "prompt": "a", "tag": "old"}, {"id": 2, "prompt": "b"}, {}])
    assert [(r.id, r.tag) for r in read(path, limit=2, tag="new").records] == [("1", "new"), ("2", "new")]


def test_a_lone_sample_is_counted_as_unpaired_rather_than_bad(tmp_path):
    path = write_rows(tmp_path / "a.jsonl", [{"prompt": "q", "samples": ["a"]}, {"prompt": "q", "samples": ["a", "b"]}])
    output = read(path, "pairs")
    assert ([record.responses for record in output.records], output.drops) == ([("a", "b")], {"unpaired": 1})


def test_data_dir_and_split_choose_files_within_a_folder(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        for split in ("train", "test"):
            write_rows(tmp_path / folder / f"{split}.jsonl", [{"id": folder + split, "prompt": "q"}])
    assert [record.id for record in read(tmp_path, data_dir="b", split="test").records] == ["btest"]


@pytest.mark.parametrize(("keys", "message"), [({}, "holds no prompts"), ({"split": "test"}, "is a file")])
def test_an_empty_file_and_a_split_of_a_file_are_errors(tmp_path, keys, message):
    with pytest.raises(CharterError, match=message):
        read(write_rows(tmp_path / "a.jsonl", []), **keys)


def test_sources_without_shares_are_joined_whole():
    mixed = mix([Source(source="a"), Source(source="b")], [part("x", "y"), part("z")], seed=0)
    assert ([record.id for record in mixed.records], mixed.drops) == (["x", "y", "z"], {})


@pytest.mark.parametrize("shares", [(3, 1), (0.75, 0.25)])
def test_shares_keep_the_most_records_that_meet_the_ratio_and_the_seed_picks_which(shares):
    sources = [Source(source=name, share=share) for name, share in zip("ab", shares, strict=True)]
    parts = [part(*(f"{name}{index}" for index in range(30))) for name in "ab"]
    mixed = mix(sources, parts, seed=0)
    assert (mixed.counts, mixed.drops) == ({"from a": 30, "from b": 10}, {"over_share": 20})
    assert len({record.messages[0] for record in mixed.records}) == 40
    assert mix(sources, parts, seed=0) == mixed != mix(sources, parts, seed=1)


def test_repeated_ids_get_a_number_that_no_other_record_has():
    mixed = mix([Source(source="a"), Source(source="b")], [part("x", "x"), part("x-2", "x")], seed=0)
    assert [record.id for record in mixed.records] == ["x", "x-3", "x-2", "x-4"]


def openers(path, **keys):
    return [record.opener for record in read(path, **keys).records]


def test_first_turn_keeps_each_opening_once_and_max_chars_measures_what_is_left(tmp_path):
    rows = ["Human: Hi\n\nAssistant: Yes?\n\nHuman: Why?", "Hi", "Too long", "Hey"]
    path = write_rows(tmp_path / "a.jsonl", rows)
    records = read(path, first_turn=True, max_chars=3, limit=2).records
    assert [record.messages for record in records] == [[user("Hi")], [user("Hey")]]
    with pytest.raises(CharterError, match="'first_turn' applies to prompts"):
        read(path, "pairs", first_turn=True)


@pytest.mark.parametrize("shuffle", [False, True])
def test_skip_and_limit_cut_one_order_into_parts_that_share_nothing(shuffle, tmp_path):
    path = write_rows(tmp_path / "a.jsonl", rows := list("abcdefghij"))
    cuts = [{"limit": 3}, {"skip": 3, "limit": 4}, {"skip": 7}]
    joined = [opener for cut in cuts for opener in openers(path, shuffle=shuffle, **cut)]
    assert (sorted(joined), joined != rows) == (rows, shuffle)
    with pytest.raises(CharterError, match="no prompts that 'skip'"):
        read(path, shuffle=shuffle, skip=10)


def test_a_shuffle_does_not_depend_on_the_order_of_the_rows(tmp_path):
    first, second = (write_rows(tmp_path / f"{step}.jsonl", list("abcdefghij")[::step]) for step in (1, -1))
    assert openers(first, shuffle=True) == openers(second, shuffle=True)


def test_shuffled_ranges_do_not_overlap_when_one_is_read_as_pairs_and_one_as_prompts(tmp_path):
    path = tmp_path / "pairs.jsonl"
    path.write_text("".join(f'{{"prompt": "q{n}", "chosen": "a", "rejected": "b"}}\n' for n in range(40)))
    trained = read_source(Source(source="s", shuffle=True, limit=20), path, "preferences").records
    held_out = read_source(Source(source="s", shuffle=True, skip=20), path, "prompts").records
    assert len({record.opener for record in [*trained, *held_out]}) == 40
