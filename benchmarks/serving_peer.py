"""A plain FastAPI handler with Pillow and ONNX Runtime, in both of the ways that it is usually written.

python benchmarks/serving_peer.py MODEL_FOLDER
"""

import io
import json
import socket
import sys
from pathlib import Path
from typing import Annotated

import numpy as np
import onnxruntime
import uvicorn
from fastapi import Body, FastAPI, Request
from PIL import Image

folder = Path(sys.argv[1])
card = json.loads((folder / "model.json").read_text())
size = card["preprocess"]["width"], card["preprocess"]["height"]
session = onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"])
app = FastAPI()


def decide(content):
    pixels = np.asarray(
        Image.open(io.BytesIO(content)).convert("RGB").resize(size, Image.Resampling.BILINEAR)
    )
    probabilities = session.run(["probabilities"], {"image": pixels[None]})[0][0]
    return {"predicted": card["classes"][probabilities.argmax()], "confidence": float(probabilities.max())}


@app.post("/async")
async def in_the_loop(request: Request):
    return decide(await request.body())


@app.post("/threads")
def in_threads(content: Annotated[bytes, Body(media_type="image/jpeg")]):
    return decide(content)


listener = socket.create_server(("127.0.0.1", 0))
print(json.dumps({"url": f"http://127.0.0.1:{listener.getsockname()[1]}"}), flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
