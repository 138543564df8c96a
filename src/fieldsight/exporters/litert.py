"""A LiteRT (TensorFlow Lite) flatbuffer, written with the schema that LiteRT ships."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.tools.flatbuffer_utils import convert_object_to_bytearray

from fieldsight.exporters.lowering import Lowering, Rounding, Unsupported, Value, Weights, Window
from fieldsight.graphs.tracing import Array, Shape

OPERATORS = {
    "HardSwish": "HARD_SWISH",
    "Sigmoid": "LOGISTIC",
    "Min": "MINIMUM",
    "Max": "MAXIMUM",
    "ReduceMean": "MEAN",
    "ReduceSum": "SUM",
    "ReduceMin": "REDUCE_MIN",
    "ReduceMax": "REDUCE_MAX",
    "MaxPool": "MAX_POOL_2D",
    "AveragePool": "AVERAGE_POOL_2D",
}  # the others are ONNX's names in capitals
CHANNELS_LAST = (0, 2, 3, 1)


@dataclass(frozen=True)
class Tensor:
    """`order` gives the ONNX axis of each stored one, so a transposition waits until a kernel needs it."""

    index: int
    order: tuple[int, ...]
    rounding: Rounding | None = None  # it is int8
    is_whole: bool = False  # it is int32


def write(graph: bytes, example: Array, folder: Path) -> None:
    lowering = Lowering(onnx.load_from_string(graph), example, "LiteRT", any_batch=True)
    writer = Flatbuffer()
    image = Tensor(writer.tensor(example.dtype, example.shape), tuple(range(example.ndim)))
    cast = image if example.dtype == np.float32 else writer.emit("CAST", [image], image.order)
    outputs = {name: writer.plain(value) for name, value in lowering.write(writer, cast).items()}
    (folder / "model.tflite").write_bytes(
        writer.finished({lowering.input: image}, outputs, lowering.any_batch)
    )


class Flatbuffer:
    def __init__(self) -> None:
        self._graph = schema.SubGraphT(tensors=[], operators=[], name="main")
        self._buffers = [schema.BufferT()]  # the first stands for "no data"
        self._codes: list[int] = []
        self._converted: dict[tuple[Tensor, tuple[int, ...] | None], Tensor] = {}

    def unary(self, operator: str, x: Tensor) -> Tensor:
        if operator == "Relu":
            return self.clip(x, 0, math.inf)
        return self.emit(operator, [self._float(x)], x.order)

    def binary(self, operator: str, x: Value, y: Value, rounding: Rounding | None = None) -> Tensor:
        rank = max(len(part.order) if isinstance(part, Tensor) else part.ndim for part in (x, y))
        tensors = [part for part in (x, y) if isinstance(part, Tensor)]
        order = tensors[0].order if all(len(part.order) == rank for part in tensors) else tuple(range(rank))
        if operator != "Add" or len(tensors) < 2 or not all(part.rounding for part in tensors):
            rounding = None
        operands = [self._arranged(part if rounding else self._float(part), order) for part in (x, y)]
        options = (
            getattr(schema, f"{operator}OptionsT")() if operator in ("Add", "Sub", "Mul", "Div") else None
        )
        return self.emit(operator, operands, order, options, rounding)

    def clip(self, x: Tensor, low: float, high: float) -> Tensor:
        if x.rounding and low == x.rounding.zero_point == 0 and 254.5 * x.rounding.scale < high:
            return x  # its levels reach no further
        x = self._float(x)
        if low == 0 and high in (6, math.inf):
            return self.emit("RELU6" if high == 6 else "RELU", [x], x.order)
        for operator, limit in (("Max", low), ("Min", high)):
            x = self.binary(operator, x, np.array(limit, np.float32)) if math.isfinite(limit) else x
        return x

    def round(self, x: Tensor, rounding: Rounding) -> Tensor:
        return (
            x if x.rounding == rounding else self.emit("QUANTIZE", [self._float(x)], x.order, None, rounding)
        )

    def as_float(self, x: Tensor) -> Tensor:
        return self.emit("CAST", [x], x.order) if x.is_whole else x

    def convolution(
        self, x: Tensor, weights: Weights, bias: Array, window: Window, groups: int, rounding: Rounding | None
    ) -> Tensor:
        is_depthwise = groups > 1 and weights.values.shape[1] == 1
        values, axis = (
            weights.values.transpose((1, 2, 3, 0) if is_depthwise else CHANNELS_LAST),
            3 * is_depthwise,
        )
        if x.rounding and rounding and weights.scales is not None:
            steps = np.float32(x.rounding.scale) * weights.scales
            constants = [
                self._constant(values, weights.scales, axis),
                self._constant(np.rint(bias / steps).astype(np.int32), steps),
            ]
        else:
            x, rounding = self._float(x), None
            constants = [self._widened(values, weights.scales, axis), self._constant(bias)]
        reaches = [
            dilation * (kernel - 1) / 2
            for dilation, kernel in zip(window.dilations, window.kernel, strict=True)
        ]
        # SAME pads the end first, so with a stride it would shift the picture against ONNX's.
        is_same = list(window.strides) == [1, 1] and list(window.pads) == [
            (reach, reach) for reach in reaches
        ]
        x = self._arranged(x, CHANNELS_LAST)
        if not is_same and np.any(window.pads):
            x = self.pad(x, [(0, 0), (0, 0), *window.pads], 0)
        options = (schema.DepthwiseConv2DOptionsT if is_depthwise else schema.Conv2DOptionsT)(
            padding=schema.Padding.SAME if is_same else schema.Padding.VALID,
            strideH=window.strides[0],
            strideW=window.strides[1],
            dilationHFactor=window.dilations[0],
            dilationWFactor=window.dilations[1],
            **({"depthMultiplier": len(bias) // groups} if is_depthwise else {}),
        )
        return self.emit(
            "DEPTHWISE_CONV_2D" if is_depthwise else "CONV_2D", [x, *constants], x.order, options, rounding
        )

    def linear(self, x: Tensor, weights: Weights, bias: Array | None) -> Tensor:
        x, bias = self.plain(x), np.zeros(len(weights.values), np.float32) if bias is None else bias
        operands = [x, self._widened(weights.values, weights.scales, 0), bias]
        return self.emit(
            "FULLY_CONNECTED", operands, x.order, schema.FullyConnectedOptionsT(keepNumDims=True)
        )

    def product(self, x: Value, y: Value) -> Tensor:
        x, y = self.plain(x), self.plain(y)
        return self.emit("BATCH_MATMUL", [x, y], max(x.order, y.order, key=len), schema.BatchMatMulOptionsT())

    def pool(self, operator: str, x: Tensor, window: Window) -> Tensor:
        x = self._arranged(x if operator == "MaxPool" else self._float(x), CHANNELS_LAST)
        options = schema.Pool2DOptionsT(schema.Padding.VALID, *window.strides[::-1], *window.kernel[::-1])
        return self.emit(operator, [x], x.order, options, x.rounding)

    def reduce(self, operator: str, x: Tensor, axes: list[int], rounding: Rounding | None = None) -> Tensor:
        if operator != "ReduceMean" or not (x.rounding and rounding):
            x, rounding = self._float(x), None
        stored = np.array(sorted(map(x.order.index, axes)))
        return self.emit(operator, [x, stored], x.order, schema.ReducerOptionsT(keepDims=True), rounding)

    def pad(self, x: Tensor, pads: Sequence[tuple[int, int]], value: float) -> Tensor:
        amounts = np.array([pads[axis] for axis in x.order])
        if value:
            return self.emit("PADV2", [self._float(x), amounts, np.array([value], np.float32)], x.order)
        return self.emit("PAD", [x, amounts], x.order, None, x.rounding)

    def resize(self, x: Tensor, size: Shape, mode: str) -> Tensor:
        operands = [self._arranged(self._float(x), CHANNELS_LAST), np.array(size)]
        if mode == "linear":
            return self.emit(
                "RESIZE_BILINEAR",
                operands,
                CHANNELS_LAST,
                schema.ResizeBilinearOptionsT(halfPixelCenters=True),
            )
        return self.emit(
            "RESIZE_NEAREST_NEIGHBOR", operands, CHANNELS_LAST, schema.ResizeNearestNeighborOptionsT()
        )

    def reshape(self, x: Tensor, shape: Shape) -> Tensor:
        return self.emit(
            "RESHAPE", [self.plain(x), np.array(shape, int)], range(len(shape)), is_whole=x.is_whole
        )

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        return replace(x, order=tuple(map(list(order).index, x.order)))

    def concat(self, parts: Sequence[Value], axis: int) -> Tensor:
        first = next(part for part in parts if isinstance(part, Tensor))
        operands = [self._arranged(self._float(part), first.order) for part in parts]
        options = schema.ConcatenationOptionsT(axis=first.order.index(axis))
        return self.emit("CONCATENATION", operands, first.order, options, is_whole=first.is_whole)

    def slice(self, x: Tensor, axis: int, kept: range) -> Tensor:
        place, rank = x.order.index(axis), len(x.order)
        limits = np.repeat([[0], [0], [1]], rank, axis=1)
        limits[:, place] = kept.start, kept.stop, kept.step
        others = (1 << rank) - 1 - (1 << place)
        options = schema.StridedSliceOptionsT(beginMask=others, endMask=others)
        return self.emit("STRIDED_SLICE", [self._float(x), *limits], x.order, options, is_whole=x.is_whole)

    def gather(self, x: Value, places: Value, axis: int) -> Tensor:
        x, places = self.plain(x), self.plain(places)
        order = range(len(x.order) + len(places.order) - 1)
        return self.emit("GATHER", [x, places], order, schema.GatherOptionsT(axis=axis), is_whole=x.is_whole)

    def largest(self, x: Tensor, count: int) -> tuple[Tensor, Tensor]:
        values = self.emit("TOPK_V2", [x := self.plain(x), np.array(count)], x.order)
        places = Tensor(self.tensor(np.int32), x.order, is_whole=True)
        self._graph.operators[-1].outputs.append(places.index)
        return values, places

    def softmax(self, x: Tensor) -> Tensor:
        return self.emit("SOFTMAX", [x := self.plain(x)], x.order, schema.SoftmaxOptionsT(beta=1))

    def plain(self, x: Value) -> Tensor:
        """Not rounded, and in ONNX's order."""
        return self._arranged(self._float(x), tuple(range(len(x.order) if isinstance(x, Tensor) else x.ndim)))

    def emit(
        self,
        operator: str,
        operands: Sequence[Value],
        order: Sequence[int],
        options: Any = None,
        rounding: Rounding | None = None,
        *,
        is_whole: bool = False,
    ) -> Tensor:
        code = getattr(schema.BuiltinOperator, OPERATORS.get(operator, operator.upper()))
        self._codes += [] if code in self._codes else [code]
        inputs = [(x if isinstance(x, Tensor) else self._constant(x)).index for x in operands]
        result = self.tensor(np.int8 if rounding else np.int32 if is_whole else np.float32)
        if rounding:
            self._graph.tensors[result].quantization = schema.QuantizationParametersT(
                scale=[rounding.scale], zeroPoint=[rounding.zero_point - 128]
            )
        kind = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T")) if options else 0
        self._graph.operators.append(
            schema.OperatorT(self._codes.index(code), inputs, [result], kind, options)
        )
        return Tensor(result, tuple(order), rounding, is_whole)

    def tensor(self, dtype: Any, shape: Shape = ()) -> int:
        kind, index = getattr(schema.TensorType, np.dtype(dtype).name.upper()), len(self._graph.tensors)
        self._graph.tensors.append(schema.TensorT(list(shape), kind, name=f"tensor{index}", hasRank=True))
        return index

    def finished(self, inputs: dict[str, Tensor], outputs: dict[str, Tensor], any_batch: bool) -> bytes:
        graph = self._graph
        graph.inputs, graph.outputs = ([x.index for x in ends.values()] for ends in (inputs, outputs))
        for name, x in (inputs | outputs).items():
            graph.tensors[x.index].name = name
        ends = ([schema.TensorMapT(name, x.index) for name, x in ends.items()] for ends in (inputs, outputs))
        model = schema.ModelT(
            version=3,
            operatorCodes=[schema.OperatorCodeT(min(code, 127), builtinCode=code) for code in self._codes],
            subgraphs=[graph],
            buffers=self._buffers,
            signatureDefs=[schema.SignatureDefT(*ends, "serving_default")],
        )
        for tensor, one, two in zip(
            graph.tensors,
            *_shapes(bytes(convert_object_to_bytearray(model)), (1, 1 + any_batch)),
            strict=False,
        ):
            tensor.shape, tensor.shapeSignature = one.tolist(), np.where(one == two, one, -1).tolist()
        return bytes(convert_object_to_bytearray(model))

    def _constant(self, values: Array, scales: Array | None = None, axis: int = 0) -> Tensor:
        values = values.astype(np.int32) if values.dtype == np.int64 else values
        tensor = self._graph.tensors[index := self.tensor(values.dtype, values.shape)]
        tensor.buffer = len(self._buffers)
        self._buffers.append(schema.BufferT(np.frombuffer(values.tobytes(), np.uint8)))
        if scales is not None:
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales.tolist(), zeroPoint=[0] * len(scales), quantizedDimension=axis
            )
        return Tensor(index, tuple(range(values.ndim)), is_whole=values.dtype == np.int32)

    def _widened(self, values: Array, scales: Array | None, axis: int) -> Tensor:
        stored = self._constant(values, scales, axis)
        return stored if values.dtype == np.float32 else self.emit("DEQUANTIZE", [stored], stored.order)

    def _float(self, x: Value) -> Value:
        if not isinstance(x, Tensor) or not x.rounding:
            return x
        if (x, None) not in self._converted:
            self._converted[x, None] = self.emit("DEQUANTIZE", [x], x.order)
        return self._converted[x, None]

    def _arranged(self, x: Value, order: tuple[int, ...]) -> Tensor:
        if not isinstance(x, Tensor):
            return self._constant(x.reshape((1,) * (len(order) - x.ndim) + x.shape).transpose(order))
        order = order if len(order) == len(x.order) else tuple(range(len(x.order)))
        if x.order != order and (x, order) not in self._converted:
            moves = np.array([x.order.index(axis) for axis in order])
            self._converted[x, order] = self.emit(
                "TRANSPOSE", [x, moves], order, None, x.rounding, is_whole=x.is_whole
            )
        return self._converted.get((x, order), x)


def _shapes(content: bytes, batches: Sequence[int]) -> list[list[Array]]:
    """Every tensor's shape, as LiteRT's own kernels work it out, for each batch size."""
    try:
        interpreter = Interpreter(
            model_content=content,
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        image, found = interpreter.get_input_details()[0], []
        for batch in batches:
            interpreter.resize_tensor_input(image["index"], [batch * image["shape"][0], *image["shape"][1:]])
            interpreter.allocate_tensors()
            found.append([tensor["shape"] for tensor in interpreter.get_tensor_details()])
    except (RuntimeError, ValueError) as error:  # its message names the operator
        raise Unsupported(f"LiteRT cannot take this graph: {error} Export to onnx instead.") from error
    return found
