"""Small ONNX graphs from their text form, and a reader of Core ML programs that needs no Mac."""

import numpy as np
import onnx
import onnx.parser
import torch
from onnx import numpy_helper
from torch.nn import functional


def graph_of(shape, body, **constants):
    """From float `image` to `out`. Integer constants are int64, and the others float32."""
    sides = ", ".join(map(str, shape))
    header = '<ir_version: 9, opset_import: ["": 18, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{header} g (float[{sides}] image) => (float[] out) {{ {body} }}")
    for name, values in constants.items():
        values = np.asarray(values)
        typed = values.astype(np.float32) if values.dtype == np.float64 else values
        model.graph.initializer.append(numpy_helper.from_array(typed, name))
    return model


def run_coreml(package, image):
    """The saved package's outputs for one image, with each operation as Core ML's reference defines it."""
    import coremltools
    from coremltools.converters.mil.frontend.milproto.load import load

    spec = coremltools.utils.load_spec(str(package))
    weights = package / "Data" / "com.apple.CoreML" / "weights"
    function = load(spec, spec.specificationVersion, str(weights)).functions["main"]
    values = {"image": torch.tensor(image[None], dtype=torch.float32)}

    def value(variable):
        if isinstance(variable, list | tuple):
            return list(map(value, variable))
        if variable.name in values:
            return values[variable.name]
        return variable.val if isinstance(variable.val, str) else torch.tensor(np.array(variable.val))

    for operation in function.operations:
        if operation.op_type != "const":
            given = {
                name: value(variable) for name, variable in operation.inputs.items() if variable is not None
            }
            results = OPERATIONS[operation.op_type](**given)
            for output, result in zip(
                operation.outputs, results if isinstance(results, tuple) else [results], strict=True
            ):
                assert tuple(result.shape) == output.shape, operation.op_type
                values[output.name] = result
    return {output.name: values[output.name].numpy() for output in function.outputs}


def _plain(name):
    return lambda x, y=None: getattr(torch, name)(*([x] if y is None else [x, y]))


def _padded(x, pad, value=0.0):
    return functional.pad(x, pad.reshape(-1, 2).flip(0).flatten().tolist(), value=float(value))


def _conv(x, weight, strides, pad_type, pad, dilations, groups, bias=None):
    assert pad_type in ("custom", "valid")
    return functional.conv2d(
        _padded(x, pad), weight, bias, strides.tolist(), 0, dilations.tolist(), int(groups)
    )


def _pool(function):
    def pool(x, kernel_sizes, strides, pad_type, pad, ceil_mode, exclude_padding_from_average=False):
        assert pad_type == "valid" and not ceil_mode
        return function(x, kernel_sizes.tolist(), strides.tolist())

    return pool


def _reduce(function):
    return lambda x, axes, keep_dims: function(x, axes.tolist(), bool(keep_dims))


def _resize(x, target_size_height, target_size_width, sampling_mode):
    assert sampling_mode == "UNALIGN_CORNERS"
    return functional.interpolate(x, (int(target_size_height), int(target_size_width)), mode="bilinear")


def _dequantised(quantized_data, zero_point, scale, axis):
    return ((quantized_data.movedim(int(axis), -1).float() - zero_point) * scale).movedim(-1, int(axis))


def _slice(x, begin, end, stride, **masks):
    assert not any(mask.any() for mask in masks.values())
    return x[tuple(map(slice, begin.tolist(), end.tolist(), stride.tolist()))]


OPERATIONS = {
    **{name: _plain(name) for name in ("relu", "sigmoid", "tanh", "exp", "sqrt", "abs")},
    **{name: _plain(name) for name in ("add", "sub", "mul", "pow", "minimum", "maximum")},
    "real_div": lambda x, y: x / y,
    "log": lambda x, epsilon: torch.log(x + epsilon),
    "identity": lambda x: x,
    "cast": lambda x, dtype: x.to({"fp32": torch.float32, "int32": torch.int32}[dtype]),
    "clip": lambda x, alpha, beta: x.clamp(alpha, beta),
    "relu6": lambda x: x.clamp(0, 6),
    "silu": lambda x: functional.silu(x),
    "leaky_relu": lambda x, alpha: functional.leaky_relu(x, float(alpha)),
    "sigmoid_hard": lambda x, alpha, beta: (alpha * x + beta).clamp(0, 1),
    "softmax": lambda x, axis: x.softmax(int(axis)),
    "conv": _conv,
    "matmul": lambda x, y, transpose_x, transpose_y: (
        (x.mT if transpose_x else x) @ (y.mT if transpose_y else y)
    ),
    "linear": lambda x, weight, bias: functional.linear(x, weight, bias),
    "layer_norm": lambda x, axes, epsilon, gamma=None, beta=None: functional.layer_norm(
        x, [x.shape[axis] for axis in axes], gamma, beta, float(epsilon)
    ),
    "batch_norm": lambda x, mean, variance, gamma, beta, epsilon: functional.batch_norm(
        x, mean, variance, gamma, beta, eps=float(epsilon)
    ),
    "max_pool": _pool(functional.max_pool2d),
    "avg_pool": _pool(functional.avg_pool2d),
    "reduce_mean": _reduce(torch.mean),
    "reduce_sum": _reduce(torch.sum),
    "reduce_min": _reduce(torch.amin),
    "reduce_max": _reduce(torch.amax),
    "pad": lambda x, pad, mode, constant_val: _padded(x, pad, constant_val),
    "resize_bilinear": _resize,
    "reshape": lambda x, shape: x.reshape(shape.tolist()),
    "transpose": lambda x, perm: x.permute(perm.tolist()),
    "concat": lambda values, axis, interleave: torch.cat(values, int(axis)),
    "slice_by_index": _slice,
    "gather": lambda x, indices, axis, **_: torch.tensor(np.take(x.numpy(), indices.numpy(), int(axis))),
    "greater_equal": lambda x, y: x >= y,
    "select": lambda cond, a, b: torch.where(cond, a, b),
    "topk": lambda x, k, axis, ascending, **_: tuple(x.topk(int(k), int(axis), largest=not ascending)),
    "quantize": lambda input, scale, output_dtype, zero_point=0: ((input / scale).round() + zero_point).clamp(
        0, 255
    ),
    "dequantize": lambda input, scale, zero_point=0: (input - zero_point) * scale,
    "constexpr_affine_dequantize": _dequantised,
    "constexpr_cast": lambda source_val, output_dtype: source_val.float(),
}
