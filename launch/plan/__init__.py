"""Whether a recipe fits a cluster, worked out from settings and model shapes alone."""

from charter.launch.plan.models import Models
from charter.launch.plan.planner import plan
from charter.launch.plan.records import Plan, StagePlan
from charter.launch.plan.terminal import describe

__all__ = ["Models", "Plan", "StagePlan", "describe", "plan"]
