"""Cluster files: what to ask SLURM for, how to start Charter there, and what the hardware is."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import (
    AfterValidator,
    BeforeValidator,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    StrictBool,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from charter.configs import shipped
from charter.data_prep.errors import CharterError, explain, suggest
from charter.data_prep.readers.text import open_text, unfenced
from charter.data_prep.settings import Settings, as_list
from charter.training.settings import RolloutSettings

OVERRIDE = "cluster."
"""What starts a command-line setting that is meant for the cluster file."""
_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
_OWN_OPTIONS = {
    **{option: option for option in ("account", "partition", "nodes", "time")},
    **{"gpus-per-node": "gpus_per_node", "cpus-per-task": "cpus_per_node", "mem": "memory_gb"},
    "signal": "save_minutes",
}
_FIXED_OPTIONS = ("array", "chdir", "error", "no-requeue", "ntasks", "ntasks-per-node", "open-mode", "output", "wrap")


def _one_line(text: str) -> str:
    if not text or not text.isprintable():
        raise ValueError("It must be one line of printable text.")
    return text


Line = Annotated[str, AfterValidator(_one_line)]


class Gpu(Settings):
    """An H100 SXM, unless the file says otherwise."""

    shorthand = "type"

    type: Line | None = None
    memory_gb: PositiveFloat = 80
    tflops: PositiveFloat = 989
    memory_gb_per_second: PositiveFloat = 3350


class Cluster(Settings):
    """A GB is 2**30 bytes, as it is to SLURM."""

    account: Line | None = None
    partition: Line | None = None
    nodes: PositiveInt = 1
    gpus_per_node: NonNegativeInt = 0
    cpus_per_node: PositiveInt | None = None
    memory_gb: PositiveFloat | None = None
    time: str = "04:00:00"
    save_minutes: PositiveFloat | None = None
    sbatch: dict[str, StrictBool | Line] = {}

    setup: Annotated[list[str], BeforeValidator(as_list)] = []
    container: Line | None = None
    python: Line | None = None
    internet: bool = False
    interface: Line | None = None
    ray_address: Annotated[str, StringConstraints(pattern=r"^[\w.-]+:\d{1,5}$")] | None = None
    start_minutes: PositiveFloat = 10
    stall_minutes: PositiveFloat = 120
    rollout: RolloutSettings = RolloutSettings()

    gpu: Gpu = Gpu()
    network_gb_per_second: PositiveFloat = 50
    disk_gb: PositiveFloat | None = None

    @property
    def gpus(self) -> int:
        return self.nodes * self.gpus_per_node

    @property
    def seconds(self) -> int:
        """The time limit. SLURM reads `1:30` as minutes and seconds, and `0-1:30` as hours and minutes."""
        match = _TIME.fullmatch(self.time)
        assert match
        days, first, second, third = (int(part or 0) for part in match.groups())
        return ((days * 24 + first) * 60 + second) * 60 + third if match[1] or match[4] else first * 60 + second

    @property
    def save_seconds(self) -> int:
        """How long before the time limit a job is told to save."""
        return round(self.save_minutes * 60) if self.save_minutes else min(900, self.seconds // 4)

    @field_validator("time")
    @classmethod
    def _is_a_slurm_time(cls, time: str) -> str:
        if not _TIME.fullmatch(time):
            raise ValueError("Write it as SLURM does: MINUTES, HOURS:MINUTES:SECONDS or DAYS-HOURS.")
        if re.fullmatch(r"\d+:\d+", time):
            raise ValueError(f"SLURM would read {time} as minutes and seconds. Write {time}:00 or 0:{time}.")
        return time

    @field_validator("sbatch", mode="before")
    @classmethod
    def _options_by_name(cls, given: Any) -> Any:
        """Takes a mapping, or a list such as [--qos=high, --exclusive]."""
        if not isinstance(given, dict):
            parts = (re.split(r"[= ]", str(option).strip(), maxsplit=1) for option in as_list(given))
            given = {name: value[0] if value else True for name, *value in parts}
        options = {str(name).removeprefix("--").replace("_", "-"): value for name, value in given.items()}
        for name in options:
            if not re.fullmatch(r"[a-z][a-z0-9-]+", name):
                raise ValueError(f"'{name}' is not the long name of an sbatch option.")
            if name in _OWN_OPTIONS:
                raise ValueError(f"Set '{name}' with the cluster file's own key, '{_OWN_OPTIONS[name]}'.")
            if name in _FIXED_OPTIONS:
                raise ValueError(f"A job depends on Charter's own choice of '{name}'.")
        return options

    @model_validator(mode="after")
    def _leaves_time_to_work(self) -> Self:
        if not 0 < 2 * self.save_seconds <= self.seconds:
            raise ValueError("'time' must be above 0, and at least twice 'save_minutes'.")
        return self


class _Loader(yaml.SafeLoader):
    """Leaves whole numbers to pydantic. YAML would read 24:00:00 as 86400, and the account 0123 as 83."""


_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: node.value)


def load_cluster(name: str, overrides: Sequence[str] = ()) -> Cluster:
    """A cluster file, or a shipped one by name, with any of `overrides` that start with "cluster."."""
    path = shipped("clusters").get(name) or Path(name).expanduser()
    if not path.is_file():
        raise CharterError(f"'{name}' is not a file or a shipped cluster. {suggest(name, shipped('clusters'))}")
    try:
        with open_text(path) as file:
            content = yaml.load(unfenced(file.read(), path), _Loader) or {}
        if not isinstance(content, dict):
            raise CharterError(f"{path} must be a mapping, with keys such as 'nodes' and 'time'.")
        for override in overrides:
            if override.startswith(OVERRIDE):
                key, _, value = override.removeprefix(OVERRIDE).partition("=")
                content = _with(content, key, yaml.load(value, _Loader))
        return Cluster.model_validate({key: value for key, value in content.items() if value is not None})
    except yaml.YAMLError as error:
        raise CharterError(f"Cannot read the cluster '{name}': {error}") from None
    except ValidationError as error:
        raise CharterError(explain(error, "cluster")) from None


def _with(content: Any, key: str, value: Any) -> dict[str, Any]:
    head, _, rest = key.partition(".")
    if not isinstance(content, dict | None):
        raise CharterError(f"cluster: '{key}' can be set only where the file has a mapping.")
    content = content or {}
    return content | {head: _with(content.get(head), rest, value) if rest else value}
