import tracemalloc

from hypothesis import given
from hypothesis import strategies as st

from charter.data_prep.readers.sources import mix, read_source
from charter.data_prep.settings import Source
from charter.data_prep.shelf import Shelf


@given(st.lists(st.text()), st.slices(8))
def test_a_shelf_reads_like_a_list(items, part):
    shelf = Shelf(items)
    assert (len(shelf), list(shelf), shelf[part]) == (len(items), items, items[part])
    assert list(shelf.take(range(len(items))[part])) == items[part]


def test_what_is_taken_outlives_its_shelf_and_either_can_grow():
    shelf = Shelf("abc")
    taken = shelf.take([2, 0])
    shelf.append("d")
    taken.append("e")
    assert list(shelf) == list("abcd")
    del shelf
    assert list(taken) == list("cae")


def test_reading_and_mixing_hold_no_rows_in_memory(tmp_path):
    (path := tmp_path / "long.txt").write_text("".join(f"{number} {'word ' * 1000}\n" for number in range(2000)))
    source = Source(source="long", shuffle=True)
    tracemalloc.start()
    mixed = mix([source], [read_source(source, path, "prompts")], 0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(mixed.records) == 2000 and peak < path.stat().st_size / 20
