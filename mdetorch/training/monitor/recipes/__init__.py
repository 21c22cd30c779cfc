"""Training recipes. There is one for each kind of `MonitorConfig`, and `RECIPE_TYPES` is the only choice among them."""

from pathlib import Path

from mdetorch.monitor import LabelSet
from mdetorch.training.config import RunConfig
from mdetorch.training.monitor.recipes.base import Recipe
from mdetorch.training.monitor.recipes.normal_only import NormalOnlyRecipe
from mdetorch.training.monitor.recipes.open_set import OpenSetRecipe
from mdetorch.training.monitor.recipes.paper import PaperRecipe
from mdetorch.training.monitor.recipes.survey import SurveyRecipe

RECIPE_TYPES: dict[str, type[Recipe]] = {
    "paper": PaperRecipe,
    "survey": SurveyRecipe,
    "normal_only": NormalOnlyRecipe,
    "open_set": OpenSetRecipe,
}


def create_recipe(kind: str, config: RunConfig, run_directory: Path) -> Recipe:
    return RECIPE_TYPES[kind](config, run_directory)


def infer_kind(rule: str, label_set: LabelSet) -> str:
    """Return the kind of monitor that the setting `monitor.rule` gives for these labels."""
    if rule != "familiarity":
        return rule
    return "open_set" if label_set.event_classes else "normal_only"
