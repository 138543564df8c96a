"""OpenVINO's own format, which its runtime converts ONNX to."""

import re
from pathlib import Path

from fieldsight.exporters.lowering import Unsupported
from fieldsight.exporters.scripts.with_openvino import openvino  # type: ignore[attr-defined]  # with telemetry off
from fieldsight.graphs.tracing import Array


def write(graph: bytes, example: Array, folder: Path) -> None:
    try:
        model = openvino.Core().read_model(graph)
    except Exception as error:  # its frontends' errors share no other base
        text = str(error).strip()
        named = re.search(r"No conversion rule found for operations: (.*)", text) or re.search(
            r"Node\((\w+)\)", text
        )
        reason = f"the operator {named[1]}" if named else f"this graph ({text.splitlines()[-1]})"
        raise Unsupported(
            f"OpenVINO cannot take {reason}. Export to onnx, or fit with another --backbone."
        ) from error
    # By default it would round the weights to float16, which is not what was judged.
    openvino.save_model(model, folder / "model.xml", compress_to_fp16=False)
