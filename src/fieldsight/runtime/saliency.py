"""Which parts of an image a classifier's answer rests on, from its shipped graph.

Every classifier here ends in pooling over the image, then a small head. So the costly part runs once,
and the head runs again for each window of the image, with that window left out of the pooling.
"""

import numpy as np
import onnx
from onnx import helper

from fieldsight.arrays import Floats, Pixels
from fieldsight.errors import FieldsightError
from fieldsight.runtime.session import Session

GRID, WINDOW = 13, 0.2  # windows along each side, and the share of it that each covers
POOLS = {"GlobalAveragePool": False, "GlobalMaxPool": True, "MaxPool": True}  # whether each takes the maximum


class Saliency:
    def __init__(self, graph: bytes) -> None:
        model = onnx.load_from_string(graph)
        makers = {name: node for node in model.graph.node for name in node.output}
        needed, waiting = set(), ["logits"]
        while waiting:
            if (name := waiting.pop()) not in needed:
                needed.add(name)
                waiting += makers[name].input if name in makers and makers[name].op_type not in POOLS else ()
        used = [node for node in model.graph.node if not needed.isdisjoint(node.output)]
        self._pools = [node for node in used if node.op_type in POOLS]
        if "image" in needed:
            raise FieldsightError(
                "This model's backbone does not pool a grid of patches, so it has no heat maps."
            )
        pooled = [
            helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT, None)
            for node in self._pools
        ]
        head = helper.make_graph(
            [node for node in used if node.op_type not in POOLS],
            "head",
            pooled,
            [helper.make_empty_tensor_value_info("logits")],
            [tensor for tensor in model.graph.initializer if tensor.name in needed],
        )
        self._head = Session(
            helper.make_model(
                head, opset_imports=model.opset_import, ir_version=model.ir_version
            ).SerializeToString(),
            ["logits"],
        )
        self._sources = list(dict.fromkeys(node.input[0] for node in self._pools))
        self._trunk = Session(exposing(graph, self._sources), self._sources)

    def __call__(self, image: Pixels, label: int) -> Floats:
        """How far the class's lead over the others falls without each window: (GRID, GRID), in logits."""
        maps = dict(zip(self._sources, self._trunk.run(image[None]), strict=True))
        pooled = {
            node.output[0]: _without_windows(_as_grid(maps[node.input[0]][0]), POOLS[node.op_type])[
                :, :, None, None
            ]
            for node in self._pools
        }
        logits = self._head.feed(pooled)[0]
        lead = logits[:, label] - np.logaddexp.reduce(np.delete(logits, label, axis=1), axis=1)
        return (lead[-1] - lead[:-1]).reshape(GRID, GRID)


def exposing(graph: bytes, names: list[str]) -> bytes:
    """The graph with some of its inner values as further outputs."""
    model = onnx.load_from_string(graph)
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return model.SerializeToString()


def _as_grid(values: Floats) -> Floats:
    """A transformer's tokens stand in one column, after any that belong to no patch."""
    side = int(values.shape[1] ** 0.5)
    return values[:, -side * side :].reshape(-1, side, side) if values.shape[2] == 1 else values


def _without_windows(values: Floats, maximum: bool) -> Floats:
    """(channels, height, width) pooled without each window, and last whole: (GRID**2 + 1, channels)."""
    rows, columns = (_windows(cells) for cells in values.shape[1:])
    if maximum:
        # What lies outside a rectangle lies outside its rows or outside its columns.
        lowest = values.min(axis=(1, 2))[:, None]
        down, across = (
            np.where(inside[:, None], lowest, values.max(axis=axis)).max(axis=2)
            for inside, axis in ((rows, 2), (columns, 1))
        )
        pooled, whole = np.maximum(down[:, None], across), values.max(axis=(1, 2))
    else:
        within = (rows.astype(np.float32) @ values @ columns.T.astype(np.float32)).transpose(1, 2, 0)
        rest = np.maximum(values[0].size - np.outer(rows.sum(axis=1), columns.sum(axis=1)), 1)
        pooled, whole = (values.sum(axis=(1, 2)) - within) / rest[:, :, None], values.mean(axis=(1, 2))
    return np.vstack([pooled.reshape(GRID**2, -1), whole]).astype(np.float32)


def _windows(cells: int) -> np.ndarray:
    """(GRID, cells): whether each cell lies in each window."""
    offsets = np.abs(np.arange(cells) / cells - np.arange(GRID)[:, None] / GRID)
    return offsets <= max(WINDOW / 2, 0.5 / cells)
