"""A Core ML package for one image at a time, written with coremltools' own builder."""

import contextlib
import io
import logging
import math
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx

from fieldsight.exporters.lowering import Lowering, Rounding, Unsupported, Value, Weights, Window
from fieldsight.graphs.tracing import Array, Shape

# It would warn, as it loads, about torch and scikit-learn converters that are not used here.
logging.getLogger("coremltools").setLevel(logging.ERROR)

import coremltools  # noqa: E402
from coremltools.converters.mil import Builder as mil  # noqa: E402
from coremltools.converters.mil.mil import types  # noqa: E402

OPERATORS = {
    "Div": "real_div",
    "Min": "minimum",
    "Max": "maximum",
    "ReduceMean": "reduce_mean",
    "ReduceSum": "reduce_sum",
    "ReduceMin": "reduce_min",
    "ReduceMax": "reduce_max",
    "MaxPool": "max_pool",
    "AveragePool": "avg_pool",
}  # the others are ONNX's names in small letters
SYSTEM = coremltools.target.iOS17  # the first that rounds activations


def write(graph: bytes, example: Array, folder: Path) -> None:
    model = onnx.load_from_string(graph)
    lowering = Lowering(model, example, "Core ML", any_batch=False)

    def outputs(image: Value) -> list[Value]:
        return [mil.identity(x=x, name=name) for name, x in lowering.write(Program(), image).items()]

    # Its progress bars cannot be switched off.
    with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            program = mil.program(input_specs=[mil.TensorSpec(example.shape)], opset_version=SYSTEM)(outputs)
            # By default it would compute in float16, which is not what was judged.
            package = coremltools.convert(
                program,
                minimum_deployment_target=SYSTEM,
                compute_precision=coremltools.precision.FLOAT32,
                skip_model_load=True,
            )
        except ValueError as error:  # its message names the operator
            raise Unsupported(f"Core ML cannot take this graph: {error} Export to onnx instead.") from error
    package.user_defined_metadata.update({entry.key: entry.value for entry in model.metadata_props})
    package.save(str(folder / "model.mlpackage"))


class Program:
    """Core ML fuses rounding into kernels by itself, so it has no use for a warning of it."""

    def unary(self, operator: str, x: Value) -> Value:
        if operator == "HardSwish":
            return mil.mul(x=x, y=mil.sigmoid_hard(x=x, alpha=1 / 6, beta=0.5))
        return _operation(operator)(x=x)

    def binary(self, operator: str, x: Value, y: Value, rounding: Rounding | None = None) -> Value:
        return _operation(operator)(x=_narrow(x), y=_narrow(y))

    def clip(self, x: Value, low: float, high: float) -> Value:
        if math.isinf(low) or math.isinf(high):
            return mil.minimum(x=x, y=float(high)) if math.isinf(low) else mil.maximum(x=x, y=float(low))
        return mil.clip(x=x, alpha=float(low), beta=float(high))

    def round(self, x: Value, rounding: Rounding) -> Value:
        levels = {"scale": np.float32(rounding.scale), "zero_point": np.uint8(rounding.zero_point)}
        return mil.dequantize(input=mil.quantize(input=x, output_dtype="uint8", **levels), **levels)

    def as_float(self, x: Value) -> Value:
        return x if types.is_float(x.dtype) else mil.cast(x=x, dtype="fp32")

    def convolution(
        self, x: Value, weights: Weights, bias: Array, window: Window, groups: int, rounding: Rounding | None
    ) -> Value:
        return mil.conv(
            x=x,
            weight=_widened(weights),
            bias=bias,
            strides=list(window.strides),
            pad_type="custom",
            pad=np.ravel(window.pads).tolist(),
            dilations=list(window.dilations),
            groups=groups,
        )

    def linear(self, x: Value, weights: Weights, bias: Array | None) -> Value:
        # MIL's own `linear` takes three axes at most.
        product = mil.matmul(x=x, y=_widened(weights), transpose_y=True)
        return product if bias is None else mil.add(x=product, y=bias)

    def product(self, x: Value, y: Value) -> Value:
        return mil.matmul(x=x, y=y)

    def pool(self, operator: str, x: Value, window: Window) -> Value:
        return _operation(operator)(
            x=x, kernel_sizes=list(window.kernel), strides=list(window.strides), pad_type="valid"
        )

    def reduce(self, operator: str, x: Value, axes: list[int], rounding: Rounding | None = None) -> Value:
        return _operation(operator)(x=x, axes=axes, keep_dims=True)

    def pad(self, x: Value, pads: Sequence[tuple[int, int]], value: float) -> Value:
        return mil.pad(x=x, pad=np.ravel(pads).tolist(), mode="constant", constant_val=float(value))

    def resize(self, x: Value, size: Shape, mode: str) -> Value:
        target = {"target_size_height": size[0], "target_size_width": size[1]}
        if mode == "linear":
            return mil.resize_bilinear(x=x, sampling_mode="UNALIGN_CORNERS", **target)
        for axis, count in enumerate(size, 2):  # its own nearest neighbour does not say how it rounds
            x = self.gather(x, np.arange(count) * x.shape[axis] // count, axis)
        return x

    def reshape(self, x: Value, shape: Shape) -> Value:
        return mil.reshape(x=x, shape=list(shape))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        return mil.transpose(x=x, perm=list(order))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return mil.concat(values=list(map(_narrow, parts)), axis=axis)

    def slice(self, x: Value, axis: int, kept: range) -> Value:
        limits = np.array([[0] * x.rank, x.shape, [1] * x.rank], np.int32)
        limits[:, axis] = kept.start, kept.stop, kept.step
        return mil.slice_by_index(x=x, begin=limits[0], end=limits[1], stride=limits[2])

    def gather(self, x: Value, places: Value, axis: int) -> Value:
        return mil.gather(x=_narrow(x), indices=_narrow(places), axis=axis)

    def largest(self, x: Value, count: int) -> tuple[Value, Value]:
        values, places = mil.topk(x=x, k=count, axis=-1)
        return values, places

    def softmax(self, x: Value) -> Value:
        return mil.softmax(x=x, axis=-1)


def _operation(operator: str) -> Value:
    return getattr(mil, OPERATORS.get(operator, operator.lower()))


def _narrow(x: Value) -> Value:
    return x.astype(np.int32) if isinstance(x, np.ndarray) and x.dtype == np.int64 else x


def _widened(weights: Weights) -> Value:
    values = np.ascontiguousarray(weights.values)
    if weights.scales is not None:
        return mil.constexpr_affine_dequantize(
            quantized_data=values, zero_point=np.int8(0), scale=weights.scales, axis=0
        )
    return (
        mil.constexpr_cast(source_val=values, output_dtype="fp32") if values.dtype == np.float16 else values
    )
