"""Gives the search for a recipe its features, from as few passes through the backbone as it can."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recil import metric
from recil.classifier.backbone_graph import BackboneGraphs
from recil.classifier.features import Features, LearnedFeatures
from recil.classifier.recipe_search import Recipe, RecipeSearch
from recil.config.settings import Settings
from recil.data.inputs import Inputs
from recil.data.photo import Photo
from recil.errors import InputError
from recil.models.discriminant import Floats
from recil.models.graph import Graph
from recil.runs.results import TaskRecord

# These share one pass, whose features have three thirds: each pooling's first, and how many.
_THIRDS = {"whole": (0, 1), "peaks": (0, 2), "part": (2, 1)}
_LEAST_PX_FOR_CLOSER = 128
_MOST_COSINE_IF_SMALL = 0.75


class Choice(NamedTuple):
    recipe: Recipe
    features: LearnedFeatures
    # For given folds, it yields the logits that keep the choice from inflating the accuracy.
    rivals: Callable[[NDArray[np.int64]], Iterator[tuple[NDArray[np.bool_], Floats]]]
    metrics: dict[str, float]
    flops: int


def given_recipe(settings: Settings) -> dict[str, Any]:
    own = settings.method_settings
    return {name: own[name] for name in own.keys() & Recipe.model_fields}


def recipe_of(task: TaskRecord, settings: Settings) -> Recipe:
    return Recipe(**task.recipe or given_recipe(settings))


def is_part_small(whole: LearnedFeatures, part: LearnedFeatures) -> bool:
    """Return whether the part's colours and edges, in the first stage, are unlike the photo's."""
    first, second = (
        np.stack([one.plain[key][0, : one.part_widths[0]] for key in whole.plain])
        for one in (whole, part)
    )
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return bool(
        np.median(np.vecdot(first, second) / lengths.clip(min=1e-12)) < _MOST_COSINE_IF_SMALL
    )


class Searching:
    def __init__(
        self,
        inputs: Inputs,
        graphs: BackboneGraphs,
        start: Recipe,
        photos: Sequence[Photo],
        names: Sequence[str],
        folds: NDArray[np.int64],
        bursts: Sequence[int],
    ) -> None:
        """Export all that may be needed, so that the metered window holds no export."""
        self._photos, self._names, self._folds, self._bursts = photos, names, folds, bursts
        self._given, self._start = given_recipe(inputs.settings), start
        passes: dict[str, Graph] = {start.pooling: graphs[start.pooling]}
        self._poolings: list[str] = [start.pooling]
        if start.pooling != "mean" and "pooling" not in self._given:
            self._start, self._poolings = start.model_copy(update={"pooling": "part"}), [*_THIRDS]
            passes = {"all": graphs["all"]}
            for pooling in _THIRDS:
                graphs[pooling]
            if inputs.settings.image_size >= _LEAST_PX_FOR_CLOSER:
                with suppress(InputError):  # the backbone takes only one size
                    passes["closer"] = graphs["closer"]
                    self._poolings.append("closer")
        self._passes = {name: Features(graph, inputs, start) for name, graph in passes.items()}

    def choice(self, advance: Callable[[int], None]) -> Choice:
        def features(pooling: str) -> LearnedFeatures:
            own = self._passes.get(pooling) or self._passes["all"]
            own.learn(self._photos, advance)
            if pooling in self._passes:
                return own.learned
            third = len(own.learned.part_widths) // 3
            return own.learned.of_parts(*(third * one for one in _THIRDS[pooling]))

        search = RecipeSearch(
            lambda recipe: features(recipe.pooling).examples(self._photos, self._names, recipe),
            self._folds,
            self._poolings,
            self._given,
            self._bursts,
            "all" in self._passes and is_part_small(features("whole"), features("part")),
        )
        recipe, logits = search.choose(self._start), search.impartial_logits(self._start)
        learned = features(recipe.pooling)
        kept = replace(
            learned, disturbed={kind: learned.disturbed[kind] for kind in recipe.ignored}
        )
        metrics = {
            metric.SEARCH_ACCURACY: search.accuracy(logits),
            metric.SEARCH_RECIPES: len(search.trials),
        }
        flops = search.flops + sum(one.flops for one in self._passes.values())
        return Choice(recipe, kept, partial(search.rivals, self._start), metrics, flops)
