"""The memory that one model takes on one trainer, under ZeRO."""

from dataclasses import dataclass

from charter.launch.plan.models import BYTES
from charter.training import defaults
from charter.training.models.shape import ModelShape
from charter.training.settings import TrainerSettings

# DeepSpeed's default, at stage 3, for the parameters kept gathered and for those updated at a time.
_STAGE_3_GROUP = 10**9


@dataclass(frozen=True)
class Use:
    """Bytes on a worker's device, and in its node's memory. With no GPUs, those are the same place."""

    device: float = 0
    host: float = 0

    def __add__(self, other: "Use") -> "Use":
        return Use(self.device + other.device, self.host + other.host)


@dataclass(frozen=True)
class Role:
    shape: ModelShape
    settings: TrainerSettings
    """With nothing left to the hardware."""
    scores: bool
    trains: bool
    row_tokens: int
    """The most that one row can have."""
    batch_rows: int
    """The rows that the whole group is given at a time."""

    @property
    def size(self) -> int:
        return BYTES[self.settings.dtype]

    @property
    def stage(self) -> int:
        return self.settings.zero_stage or 0

    @property
    def ranks(self) -> int:
        return self.settings.workers or 1

    @property
    def parameters(self) -> int:
        """A scorer has no output embedding."""
        return self.shape.parameters - (self.scores and not self.shape.tied) * self.shape.embedding_parameters

    @property
    def weight_bytes(self) -> int:
        return self.size * self.parameters

    @property
    def trained(self) -> int:
        lora = self.settings.lora
        return self.trains * (self.shape.adapter_parameters(lora.rank, lora.targets) if lora else self.parameters)

    @property
    def optimizer_bytes(self) -> int:
        """Adam's two moments, and a float32 copy of the weights unless it updates them in place."""
        return self.trained * (8 if self.stage == 0 and self.size == 4 else 12)

    @property
    def checkpoint_bytes(self) -> int:
        return self.optimizer_bytes + (self.stage < 3) * self.size * self.trained

    @property
    def pass_tokens(self) -> int:
        """A row is never split, even if it is over the budget."""
        share = -(-self.batch_rows // self.ranks) * self.row_tokens
        return max(self.row_tokens, min(self.settings.micro_batch_tokens or share, share))

    @property
    def _projected(self) -> int:
        """The tokens of a pass that can reach the vocabulary."""
        return 0 if self.scores else self.pass_tokens

    @property
    def _keeps_gradients(self) -> bool:
        """DeepSpeed has its own optimiser for this case, which keeps all the gradients in float32."""
        return (self.stage, self.size, self.settings.offload) == (1, 2, "none")

    def resident(self) -> Use:
        """What stays between steps. Stage 3 and offloading both keep their share of the float32 gradients too."""
        offload = self.settings.offload
        weights = self.weight_bytes / (self.ranks if self.stage == 3 else 1)
        shared = self.optimizer_bytes + 4 * self.trained * (self.stage == 3 or offload != "none")
        state = shared / (self.ranks if self.stage else 1) + self._keeps_gradients * 4 * self.trained
        places = {"none": Use(weights + state), "optimizer": Use(weights, state), "all": Use(0, weights + state)}
        return places[offload]

    def working(self, on_gpu: bool) -> Use:
        """The most that a step adds: in a later pass, which meets the gradients so far, or in the update."""
        shape, size = self.shape, self.size
        gathered = 0.0
        if self.stage == 3:  # A gather needs the tensor twice: as it arrives, and in its place.
            largest = max(shape.embedding_parameters, shape.layer_parameters)
            gathered = size * min(self.parameters, self.trains * _STAGE_3_GROUP + 2 * largest)
        if not self.trains:
            return Use(gathered + pass_bytes(shape, size, self.pass_tokens, self._projected))
        bucket = defaults.REDUCE_BUCKET_ELEMENTS["cuda" if on_gpu else "cpu"] * 4 * (self.stage > 0 or self.ranks > 1)
        # The embeddings' gradient is dense, and whole on every rank, before it is added to the others.
        fresh = 0 if self.settings.lora else size * shape.embedding_parameters
        held, ending, update = self._gradients()
        in_a_pass = gathered + bucket + fresh + held + max(self._activations(), ending)
        if self.settings.offload != "none":
            return Use(in_a_pass, host=update if self.stage == 3 else size * self.trained / self.ranks)
        return Use(max(in_a_pass, update))

    def _gradients(self) -> tuple[float, float, float]:
        """Bytes held from pass to pass, added by the end of a backward pass, and needed in the update."""
        whole, own, native = 4 * self.trained, 4 * self.trained / self.ranks, self.size * self.trained
        half = self.size == 2
        if self.stage == 0:  # In bfloat16, the update makes a float32 copy.
            return native, 0, native + half * whole
        if self._keeps_gradients:
            return 0, 0, 0
        if self.stage == 1:  # Every rank adds up all the gradients, and then copies out its own part.
            return whole, native + half * own, whole + own
        if self.stage == 2:  # Float32 gradients arrive in a buffer of their own, and are copied again to be flat.
            return own, (not half) * own, (2 - half) * own
        return 0, 0, min(own, 4 * _STAGE_3_GROUP)

    def _activations(self) -> float:
        shape, size, tokens = self.shape, self.size, self.pass_tokens
        # Each of two norms keeps a float32 input, and its result before and after scaling.
        norms = 2 * (4 + 2 * size) * shape.width
        attention = 2 * size * (shape.query_width + shape.kv_width)
        layer = norms + attention + size * (2 + 2 * shape.gated) * shape.inner_width
        checkpointed = shape.layers * size * shape.width + layer
        kept = checkpointed if self.settings.gradient_checkpointing else shape.layers * layer
        return tokens * kept + pass_bytes(shape, size, tokens, self._projected)


def pass_bytes(shape: ModelShape, size: int, tokens: int, projected: int) -> int:
    """What a pass needs and does not keep: three tensors of each width, and three of a chunk of float32 logits."""
    chunk = min(projected * shape.vocabulary, defaults.LOGITS_PER_CHUNK)
    return 3 * (tokens * (size * shape.inner_width + 4 * shape.width) + 4 * chunk)
