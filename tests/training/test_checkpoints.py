import pytest

from charter.training.checkpoints import Checkpoints


def test_a_checkpoint_that_fails_half_way_leaves_the_one_before(tmp_path):
    checkpoints = Checkpoints(tmp_path / "checkpoints")
    with checkpoints.writing(9, {"step": 9}):
        pass
    with pytest.raises(OSError), checkpoints.writing(10, {"step": 10}):
        raise OSError
    assert checkpoints.latest()[1] == {"step": 9}
    with checkpoints.writing(11, {"step": 11}):
        pass
    assert [path.name for path in checkpoints.folder.iterdir()] == ["step-11"]
