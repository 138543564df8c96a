"""Opening anyone's ONNX file, and making up inputs that it accepts."""

from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from fieldsight.errors import FieldsightError
from fieldsight.graphs.tracing import Array, input_names

MOST_BYTES = 2**31 - 1  # protobuf's own limit
USUAL_SIZE = 224


def read_onnx(file: Path) -> onnx.ModelProto:
    if file.stat().st_size > MOST_BYTES:
        raise FieldsightError(f"{file} is over 2 GB, the most that an ONNX file can hold.")
    try:
        model = onnx.load(file, format="protobuf")
    except (DecodeError, ValueError, onnx.checker.ValidationError) as error:
        raise FieldsightError(
            f"{file} is not a whole ONNX model: {error}. Export or copy it again."
        ) from error
    if not model.graph.node:
        raise FieldsightError(f"{file} is not an ONNX model: it has no operators. Export or copy it again.")
    return model


def example_inputs(model: onnx.ModelProto, size: int | None) -> dict[str, Array]:
    """Seeded noise. An open first axis is a batch of one, and other open axes take `size`."""
    rng, names = np.random.default_rng(0), input_names(model)
    inputs, lengths = {}, set()
    for wanted in model.graph.input:
        if wanted.name in names:
            kind = wanted.type.tensor_type
            shape = [
                max(axis.dim_value, 0) or (size or USUAL_SIZE if place else 1)
                for place, axis in enumerate(kind.shape.dim)
            ]
            dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type or onnx.TensorProto.FLOAT)
            inputs[wanted.name] = np.asarray(rng.random(shape) * (256 if dtype == np.uint8 else 1)).astype(
                dtype
            )
            lengths.update(shape)
    if size is not None and size not in lengths:
        shapes = ", ".join(str(values.shape) for values in inputs.values())
        raise FieldsightError(f"--size {size}: this graph's input is fixed at {shapes}. Leave --size out.")
    return inputs
