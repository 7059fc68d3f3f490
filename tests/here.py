from charter.launch.cluster.settings import Cluster
from charter.training.rollout.worker import RolloutWorker
from charter.training.trainer import Trainer
from charter.training.workers import InProcess


class Here:
    """A runtime whose one trainer and one rollout worker are in this process."""

    cluster = Cluster()

    def __init__(self, trainers):
        self._trainers, self._pool, self.waits = trainers, InProcess(RolloutWorker()), {}

    def groups(self, layout):
        return self._trainers if layout.trainers else None, self._pool if layout.rollout else None

    def close(self):
        self._trainers.each(Trainer.unload)
