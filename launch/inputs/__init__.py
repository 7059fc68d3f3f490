"""What a recipe's stages read: records, constitutions and models, from this machine or the Hub."""

from charter.launch.inputs.hub import find_model
from charter.launch.inputs.principles import constitution_of, warn_of_tags
from charter.launch.inputs.survey import Inputs, StageInputs

__all__ = ["Inputs", "StageInputs", "constitution_of", "find_model", "warn_of_tags"]
