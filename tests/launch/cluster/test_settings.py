import pytest

from charter import CharterError
from charter.launch.cluster.settings import load_cluster
from charter.launch.recipe import load_recipe


@pytest.fixture
def read(tmp_path):
    def read(text, *overrides):
        (tmp_path / "c.yaml").write_bytes(text.encode())
        return load_cluster(str(tmp_path / "c.yaml"), overrides)

    return read


@pytest.mark.parametrize(
    ("time", "seconds"),
    [
        ("24:00:00", 86400),
        ("120", 7200),
        ("2-12", 216000),
        ("1-00:30", 88200),
        ("0-01:02:03", 3723),
        ("'4:00:00'", 14400),
    ],
)
def test_a_time_means_what_it_does_to_slurm_with_or_without_quotes(read, time, seconds):
    cluster = read(f"time: {time}")
    assert (cluster.seconds, cluster.time, cluster.save_seconds) == (seconds, time.strip("'"), 900)


def test_text_is_kept_as_it_was_typed(read):
    cluster = read("\ufeffaccount: 0123\r\npartition:\r\nsetup: source ${HOME}/env\r\nsbatch: {nice: 010}\r\n")
    assert (cluster.account, cluster.partition, cluster.setup) == ("0123", None, ["source ${HOME}/env"])
    assert cluster.sbatch == {"nice": "010"}


@pytest.mark.parametrize(
    "options", ["{qos: high, exclusive: true}", "[--qos=high, --exclusive]", "[qos high, exclusive]"]
)
def test_extra_options_are_a_mapping_or_a_list(read, options):
    assert read(f"sbatch: {options}").sbatch == {"qos": "high", "exclusive": True}


def test_a_value_that_looks_like_a_switch_stays_a_value(read):
    assert read("sbatch: {nice: 1, switches: 0, comment: y}").sbatch == {"nice": "1", "switches": "0", "comment": "y"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("gpus_per_nod: 8", "Did you mean 'gpus_per_node'?"),
        ("time: 12:00", "SLURM would read 12:00 as minutes and seconds"),
        ("time: 2 days", "Write it as SLURM does"),
        ("time: 20\nsave_minutes: 15", "at least twice 'save_minutes'"),
        ("sbatch: {mem: 1G}", "own key, 'memory_gb'"),
        ("sbatch: {array: 1-4}", "Charter's own choice of 'array'"),
        ("sbatch: [-q high]", "not the long name"),
        ('account: "a\\nrm -rf x"', "cluster.account: It must be one line"),
        ("- nodes: 2", "must be a mapping"),
        ("nodes: [", "Cannot read the cluster"),
    ],
)
def test_a_mistake_is_named(read, text, cause):
    with pytest.raises(CharterError) as error:
        read(text)
    assert cause in str(error.value)


def test_the_command_line_changes_a_shipped_cluster():
    cluster = load_cluster("h100-8x8", ["model=m", "cluster.account=lab", "cluster.gpu.type=h100", "cluster.nodes=4"])
    assert (cluster.account, cluster.gpu.type, cluster.gpu.memory_gb, cluster.gpus) == ("lab", "h100", 80, 32)
    assert [load_cluster(name).gpus for name in ("one-gpu", "one-node", "h100-8x8")] == [1, 8, 64]


def test_a_cluster_gives_the_rollout_settings_that_the_recipe_leaves_open(read):
    cluster = read("rollout: {engine: vllm, max_batch: 7}")
    rollout = load_recipe("generate", ["model=m", "data=d", "rollout.max_batch=128"]).on(cluster).rollout
    assert (rollout.engine, rollout.max_batch) == ("vllm", 128)


def test_a_markdown_fence_makes_no_difference(read):
    assert read("```yaml\nnodes: 3\n```\n").nodes == 3
