"""Build model.engine for this machine's GPU: python build_engine.py"""

import json
from pathlib import Path

from polygraphy.backend.trt import (
    CreateConfig,
    Profile,
    engine_from_network,
    network_from_onnx_path,
    save_engine,
)

LARGEST_BATCH = 8

if __name__ == "__main__":
    folder = Path(__file__).parent
    size = json.loads((folder / "bundle.json").read_bytes())["preprocess"]
    one, most = ((batch, size["height"], size["width"], 3) for batch in (1, LARGEST_BATCH))
    # Strong typing, and no TF32, keep the precision that the model was judged in.
    network = network_from_onnx_path(str(folder / "model.onnx"), strongly_typed=True)
    config = CreateConfig(tf32=False, profiles=[Profile().add("image", min=one, opt=one, max=most)])
    save_engine(engine_from_network(network, config), str(folder / "model.engine"))
