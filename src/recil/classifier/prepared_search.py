"""Runs the search for a recipe on photos, with as few passes through the backbone as it can."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recil import metric
from recil.classifier.backbone_graph import BackboneGraphs
from recil.classifier.embedder import Embedder
from recil.classifier.features import LearnedFeatures, labels_of
from recil.classifier.fit import Integers, Mask, TrainingExamples
from recil.classifier.recipe import Recipe, given_recipe
from recil.classifier.recipe_search import RecipeSearch
from recil.data.inputs import Inputs
from recil.data.photo import Photo
from recil.errors import InputError
from recil.models.discriminant import Floats

# One graph computes three poolings in one pass. Its features have three thirds, of which each
# pooling takes a range.
_SHARED_GRAPH = "all"
_THIRDS_OF = {"whole": range(0, 1), "peaks": range(0, 2), "part": range(2, 3)}

_MIN_PX_FOR_CLOSER = 128
_MAX_COSINE_OF_SMALL_PART = 0.75


class ChosenRecipe(NamedTuple):
    """The result of a search."""

    recipe: Recipe
    features: LearnedFeatures  # under that recipe
    rival_logits: Callable[[Integers], Iterator[tuple[Mask, Floats]]]  # see `RecipeSearch`
    metrics: dict[str, float]
    flops: int


class PreparedSearch:
    """A search whose graphs are all loaded, so that the metered window holds no export."""

    def __init__(
        self,
        inputs: Inputs,
        graphs: BackboneGraphs,
        start: Recipe,
        *,
        photos: Sequence[Photo],
        classes: Sequence[str],
        folds: Integers,
        bursts: Sequence[int],
    ) -> None:
        self._photos = photos
        self._classes = classes
        self._folds = folds
        self._bursts = bursts
        self._given = given_recipe(inputs.settings)

        def embedder(pooling: str) -> Embedder:
            return Embedder(graphs.load(pooling), inputs, start)

        if start.pooling == "mean" or "pooling" in self._given:
            self._start = start
            self._poolings: list[str] = [start.pooling]
            self._embedders: dict[str, Embedder] = {start.pooling: embedder(start.pooling)}
            return

        self._start = start.model_copy(update={"pooling": "part"})
        self._poolings = list(_THIRDS_OF)
        self._embedders = {_SHARED_GRAPH: embedder(_SHARED_GRAPH)}
        for pooling in _THIRDS_OF:  # the winner goes on with a graph of its own
            graphs.load(pooling)
        if inputs.settings.image_size >= _MIN_PX_FOR_CLOSER:
            with suppress(InputError):  # the backbone takes only one size
                self._embedders["closer"] = embedder("closer")
                self._poolings.append("closer")

    def run(self, advance: Callable[[int], None]) -> ChosenRecipe:
        """Embed the photos and choose the recipe. `advance` is told of each pass."""

        def examples_for(recipe: Recipe) -> TrainingExamples:
            features = self._features(recipe.pooling, advance)
            return features.examples(self._photos, self._classes, recipe)

        is_small = _SHARED_GRAPH in self._embedders and is_part_small(
            self._features("whole", advance), self._features("part", advance)
        )
        search = RecipeSearch(
            self._start,
            examples_for,
            labels=labels_of(self._photos, self._classes),
            folds=self._folds,
            poolings=self._poolings,
            given=self._given,
            bursts=self._bursts,
            is_part_small=is_small,
        )
        recipe = search.choose()
        metrics = {
            metric.SEARCH_ACCURACY: search.balanced_accuracy(search.nested_logits()),
            metric.SEARCH_RECIPES: len(search.trials),
        }

        features = self._features(recipe.pooling, advance)
        needed_copies = {name: features.disturbed[name] for name in recipe.ignored}
        features = replace(features, disturbed=needed_copies)
        flops = search.flops + sum(embedder.flops for embedder in self._embedders.values())
        return ChosenRecipe(recipe, features, search.rival_logits, metrics, flops)

    def _features(self, pooling: str, advance: Callable[[int], None]) -> LearnedFeatures:
        is_shared = pooling not in self._embedders
        embedder = self._embedders[_SHARED_GRAPH if is_shared else pooling]
        embedder.learn(self._photos, advance)
        if not is_shared:
            return embedder.learned
        parts_per_third = len(embedder.learned.part_widths) // 3
        thirds = _THIRDS_OF[pooling]
        return embedder.learned.of_parts(
            first=parts_per_third * thirds.start, count=parts_per_third * len(thirds)
        )


def is_part_small(whole: LearnedFeatures, part: LearnedFeatures) -> bool:
    """Return whether the photos show mostly background.

    The colours and edges that the backbone's first stage finds in the part are then unlike those
    of the whole photo.
    """

    def first_stage(features: LearnedFeatures) -> Floats:
        width = features.part_widths[0]
        return np.stack([features.plain[digest][0, :width] for digest in whole.plain])

    of_whole = first_stage(whole)
    of_part = first_stage(part)
    lengths = np.linalg.norm(of_whole, axis=1) * np.linalg.norm(of_part, axis=1)
    cosines = np.vecdot(of_whole, of_part) / lengths.clip(min=1e-12)
    return bool(np.median(cosines) < _MAX_COSINE_OF_SMALL_PART)
