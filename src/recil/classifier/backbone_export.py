"""Exports the classifier's frozen networks as one ONNX graph, which gives each one's features."""

import json

import onnx
import torch
from onnx import compose
from torch import Tensor, nn

from recil.classifier.model_graph import rename_inputs
from recil.classifier.recipe import Recipe, SecondOpinion
from recil.config.settings import Settings
from recil.errors import InputError
from recil.inference.export import export_failure
from recil.logs import log
from recil.models.all_depths import AllDepths
from recil.models.flops import inference_flops, spent_flops
from recil.models.graph import BOXES, IMAGES, POOLED, SECOND, TOLERATED_DEVIATION, Graph, deviation
from recil.models.tracing import trace
from recil.runs.folder import Run
from recil.training.checkpoint import as_safetensors
from recil.training.setup import initial_backbone, seed_initial_weights


class BackboneExporter:
    """Exports a stored run's backbone, or else a new run's."""

    def __init__(self, settings: Settings, run: Run | None) -> None:
        self._settings = settings
        self._backbone = initial_backbone(settings, run.initial_weights_file if run else None)

    def licence(self) -> bytes:
        return json.dumps(self._backbone.licence).encode()

    def weights(self) -> bytes:
        return as_safetensors(self._backbone.state_dict(), self._backbone.description)

    @torch.no_grad()
    def graph(self, recipe: Recipe) -> bytes:
        size_px = self._settings.image_size
        images = torch.randn(2, 3, size_px, size_px, generator=torch.Generator().manual_seed(0))
        try:
            model, facts = self._first_network(recipe, images)
        except Exception as error:  # each architecture fails in its own way
            cause = f"With {self._settings.backbone}, {export_failure(error)}."
            raise InputError(cause, "Choose another --backbone.") from None

        if recipe.second_opinion:
            second, second_facts = self._second_network(recipe.second_opinion, images[:1])
            _join(model.graph, second.graph)
            facts |= second_facts
        return Graph.of(model, **facts).content

    def _first_network(
        self, recipe: Recipe, images: Tensor
    ) -> tuple[onnx.ModelProto, dict[str, object]]:
        network = AllDepths(self._backbone, recipe.pooling)
        finds_boxes = recipe.second_opinion is not None
        module = _FirstNetwork(network, finds_boxes).eval()
        model = trace(module, {IMAGES: images}, [POOLED, BOXES] if finds_boxes else [POOLED])
        exported = Graph.of(model)(images.numpy())[0]
        if deviation(exported, module(images)[0].numpy()) > TOLERATED_DEVIATION:
            raise ValueError("the graph's features differ from PyTorch's")
        return model, {
            "flops": inference_flops(module, images[:1]),
            "training_flops": spent_flops(lambda: module(images[:1])),
            "pooling": network.pooling,
            "parameters": _parameter_count(network),
            "part_widths": network.part_widths,
            "mean": network.mean,
            "std": network.std,
        }

    def _second_network(
        self, second_opinion: SecondOpinion, image: Tensor
    ) -> tuple[onnx.ModelProto, dict[str, object]]:
        # timm and ONNX Runtime's tools take seconds to import.
        from recil.models.close_up import CloseUp
        from recil.models.quantise import dynamically_quantised
        from recil.models.timm_backbone import by_name

        log.info(f"Exporting {second_opinion.network} to ONNX, for a second opinion")
        seed_initial_weights(self._settings.seed)
        try:
            transformer = by_name(
                second_opinion.network, self._settings.pretrained, second_opinion.size_px
            )
        except InputError as error:
            remedy = f"{error.remedy} Or do without a second opinion: --effort low"
            raise InputError(error.cause, remedy) from None

        network = CloseUp(transformer, self._backbone).eval()
        size_px = image.shape[-1]
        boxes = torch.tensor([[0.0, size_px, 0, size_px]])
        model = trace(network, {IMAGES: image, BOXES: boxes}, [POOLED], takes_any_batch=False)
        return dynamically_quantised(model), {
            "second_opinion": second_opinion.model_dump(exclude={"percent"}),
            "second_flops": spent_flops(lambda: network(image, boxes)),
            "second_parameters": _parameter_count(network),
            "second_part_widths": network.part_widths,
        }


class _FirstNetwork(nn.Module):
    def __init__(self, network: AllDepths, finds_boxes: bool) -> None:
        super().__init__()
        self.network = network
        self.finds_boxes = finds_boxes

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        pooled, maps = self.network(images)
        return (pooled, self.network.part_boxes(images, maps)) if self.finds_boxes else (pooled,)


def _join(first: onnx.GraphProto, second: onnx.GraphProto) -> None:
    """Add the second network to the first's graph. Its features take the boxes' place as output."""
    second = compose.add_prefix_graph(second, SECOND)
    rename_inputs(second.node, {SECOND + name: name for name in (IMAGES, BOXES)})
    first.node.extend(second.node)
    first.initializer.extend(second.initializer)
    first.output[1].CopyFrom(second.output[0])


def _parameter_count(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())
