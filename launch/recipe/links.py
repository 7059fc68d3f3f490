"""Checking what a recipe's stages take from each other."""

from collections.abc import Mapping

from charter.data_prep.settings import API, GrowthStage, SelfAlignSettings, Shape, Source, Stage
from charter.training.settings import ApiSettings, TrainingStage


class Unreadable(Stage):
    """Holds the place of a stage whose settings make no sense, so that its name is not taken for a file's."""

    kind: str = ""
    model: str = ""
    data: list[Source] = []

    def models(self) -> dict[str, str]:
        return {}

    def sources(self) -> dict[str, tuple[list[Source], Shape]]:
        return {}


def check_links(stages: Mapping[str, Stage], show: Mapping[str, str], api: ApiSettings) -> list[str]:
    """A stage may use only what an earlier stage makes, and only for what it is."""
    problems = []
    made: dict[str, str] = {}
    for name, stage in stages.items():
        needs = [(key, model, "a model") for key, model in stage.models().items()]
        needs += [(key, s.source, "records") for key, (sources, _) in stage.sources().items() for s in sources]
        for key, link, wanted in needs:
            if link in stages and link not in made:
                problems.append(f"stages.{name}.{key}: '{link}' must be an earlier stage.")
            elif isinstance(stages.get(link), Unreadable):
                continue
            elif key.startswith("compare.") and isinstance(stages.get(link), SelfAlignSettings):
                continue  # It stands for its model, under its prompt.
            elif made.get(link, wanted) != wanted:
                problems.append(f"stages.{name}.{key}: the stage '{link}' makes {made[link]}.")
            elif key == "reward_model.model" and link in stages and stages[link].kind != "reward":
                problems.append(f"stages.{name}.reward_model: '{link}' is not a trained reward model.")
            elif wanted == "a model" and link.startswith(API):
                if isinstance(stage, TrainingStage) and not key.startswith("judge."):
                    problems.append(f"stages.{name}.{key}: training needs a model's weights, and '{link}' is served.")
                elif isinstance(stage, GrowthStage | SelfAlignSettings):
                    problems.append(f"stages.{name}.{key}: this stage continues text, which a chat server cannot.")
                elif not api.url:
                    problems.append(f"stages.{name}.{key}: '{link}' needs a server. Name one with api=URL.")
        made[name] = "a model" if isinstance(stage, TrainingStage) else "records"
    for title, name in show.items():
        if name not in stages or stages[name].kind not in ("generate", Unreadable().kind):
            problems.append(f"show.{title}: '{name}' is not a generate stage.")
    return problems
