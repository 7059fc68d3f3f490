"""Recipes: YAML and overrides in, checked settings out."""

from charter.launch.recipe.reading import as_written, load_recipe, read_recipe
from charter.launch.recipe.settings import KINDS, Recipe, WandbSettings

__all__ = ["KINDS", "Recipe", "WandbSettings", "as_written", "load_recipe", "read_recipe"]
