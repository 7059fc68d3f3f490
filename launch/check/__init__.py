"""Everything that is wrong with a recipe, found in seconds: with no weights, no torch and no transformers."""

from charter.launch.check.checkup import check

__all__ = ["check"]
