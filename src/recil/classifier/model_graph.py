"""The classifier as one ONNX graph. It runs the second network in a loop over the doubtful photos.

A photo's answer therefore never depends on the others in its batch. `Cascade.judge` does the same
in NumPy.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from recil.classifier.cascade import Cascade
from recil.inference.export import SecondOpinionCost
from recil.models.graph import IMAGES, POOLED, SECOND, Graph
from recil.models.novelty import best_and_margin_nodes, novelty_nodes
from recil.models.rows import Integers
from recil.models.whitened_head import Nodes, WhitenedHead, Whitening, constant

_WITHOUT_SECOND_OPINION = """
    scores = Identity(first_logits)
    affinities = Identity(first_affinities)
"""
_WITH_SECOND_OPINION = """
    margins = Div(first_logits_margin, first_radii)
    doubtful_column = Less(margins, least_margin)
    doubtful = Squeeze(doubtful_column, column_axis)
    rows = NonZero(doubtful)
    row_count = Size(rows)
    scores, affinities = Loop(row_count, goes_on, first_logits, first_affinities) <
        body = second_opinion (
            int64 step, bool went_on, float[N, C] logits_so_far, float[N, C] affinities_so_far
        ) => (bool still_goes_on, float[N, C] next_logits, float[N, C] next_affinities) {
            row = Gather<axis = 1>(rows, step)
            SECOND_HEAD
            place = Unsqueeze(row, column_axis)
            row_logits = Gather(first_logits, row)
            mean_logits = Mean(row_logits, second_logits)
            next_logits = ScatterND(logits_so_far, place, mean_logits)
            row_affinities = Gather(first_affinities, row)
            mean_affinities = Mean(row_affinities, second_affinities)
            next_affinities = ScatterND(affinities_so_far, place, mean_affinities)
            still_goes_on = Identity(went_on)
        }
    >
"""


@dataclass(frozen=True)
class ClassifierParts:
    """The classifier, ready for `export`."""

    networks: Graph
    whitenings: Sequence[Whitening]
    cascade: Cascade
    class_order: Integers  # for each of the model's logits, its place among the cascade's
    with_novelty: bool
    doubtful_percent: float

    @property
    def mean(self) -> Sequence[float]:
        return self.networks.facts["mean"]

    @property
    def std(self) -> Sequence[float]:
        return self.networks.facts["std"]

    @property
    def flops(self) -> int:
        return self.networks.facts["flops"] + 2 * self._heads[0].size

    @property
    def second_opinion(self) -> SecondOpinionCost | None:
        if len(self._heads) == 1:
            return None
        flops = self.networks.facts["second_flops"] + 2 * self._heads[1].size
        return SecondOpinionCost(flops, self.doubtful_percent)

    def joined(self) -> onnx.ModelProto:
        model = onnx.load_from_string(self.networks.content)
        graph = model.graph
        heads = self._nodes().as_graph(f"heads () => ({', '.join(self._outputs())})")
        if self.second_opinion:
            (loop,) = (node for node in heads.node if node.op_type == "Loop")
            _move_second_network(graph, loop.attribute[0].g)
        graph.node.extend(heads.node)
        graph.initializer.extend(heads.initializer)
        del graph.output[:]
        graph.output.extend(heads.output)
        return model

    @property
    def _heads(self) -> list[WhitenedHead]:
        return list(map(WhitenedHead, self.whitenings, self.cascade.means))

    def _nodes(self) -> Nodes:
        first, *others = self._heads
        nodes = first.nodes("first", POOLED)
        if others:
            second = others[0].nodes("second", SECOND + POOLED)
            constants = {
                "least_margin": constant(self.cascade.least_margin),
                "column_axis": np.array([1]),
                "goes_on": np.array(True),
            }
            text = _WITH_SECOND_OPINION.replace("SECOND_HEAD", second.text)
            nodes = nodes.then(best_and_margin_nodes("first_logits"))
            nodes = nodes.then(Nodes(text, constants | second.constants))
        else:
            nodes = nodes.then(Nodes(_WITHOUT_SECOND_OPINION, {}))

        in_order = "logits = Gather<axis = 1>(scores, class_order)\n"
        nodes = nodes.then(Nodes(in_order, {"class_order": self.class_order}))
        if self.with_novelty:
            nodes = nodes.then(novelty_nodes("affinities", "first_whitened"))
        return nodes

    def _outputs(self) -> list[str]:
        outputs = [f"float[batch, {len(self.class_order)}] logits"]
        if self.with_novelty:
            outputs += ["float[batch] novelty", "float[batch, width] features"]
        if self.second_opinion:
            outputs.append("bool[batch] doubtful")
        return outputs


def _move_second_network(graph: onnx.GraphProto, body: onnx.GraphProto) -> None:
    """Move the second network's nodes into the loop's body. Its weights stay outside."""
    staying = [node for node in graph.node if not node.output[0].startswith(SECOND)]
    moving = [node for node in graph.node if node.output[0].startswith(SECOND)]

    # The images and the boxes have a row for each photo. In int8 they may have other names.
    of_all_photos = {IMAGES} | {name for node in staying for name in node.output}
    inputs = sorted(of_all_photos & {name for node in moving for name in node.input})
    picks = [onnx.helper.make_node("Gather", [name, "row"], [SECOND + name]) for name in inputs]
    rename_inputs(moving, {name: SECOND + name for name in inputs})

    choice_of_row, *others = body.node
    _replace_nodes(body, [choice_of_row, *picks, *moving, *others])
    _replace_nodes(graph, staying)
    del graph.value_info[:]


def rename_inputs(nodes: Iterable[onnx.NodeProto], new_names: Mapping[str, str]) -> None:
    for node in nodes:
        node.input[:] = [new_names.get(name, name) for name in node.input]


def _replace_nodes(graph: onnx.GraphProto, nodes: Sequence[onnx.NodeProto]) -> None:
    copies = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(copies.node)
