"""anomalib's default PatchCore, in the peers' environment. Prints one JSON line.

detection_peer.py TABLE: image AUROC on a table's test rows, fitted on its good training rows. Its
coreset takes hours on the tiles without a GPU, so it uses one where there is one.
detection_peer.py --latency ROWS: its OpenVINO export on one image, with a bank of so many rows.
"""

import csv
import json
import statistics
import sys
import time
from pathlib import Path

import torch
from anomalib.models import Patchcore
from PIL import Image
from sklearn.metrics import roc_auc_score
from torchvision.transforms.functional import to_tensor

torch.set_grad_enabled(False)
peer = Patchcore(visualizer=False)


def accuracy(table: Path) -> dict[str, float]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, rows = peer.model.to(device), list(csv.DictReader(table.read_text().splitlines()))

    def image(row: dict[str, str]) -> torch.Tensor:
        pixels = to_tensor(Image.open(table.parent / row["path"]).convert("RGB"))
        return peer.pre_processor.transform(pixels[None]).to(device)

    model.train()
    for row in rows:
        if (row["split"], row["label"]) == ("train", "good"):
            model(image(row))
    model.subsample_embedding(peer.coreset_sampling_ratio)
    model.eval()
    tested = [row for row in rows if row["split"] == "test"]
    scores = [float(model(image(row)).pred_score) for row in tested]
    return {"auroc": roc_auc_score([row["label"] != "good" for row in tested], scores)}


def latency(rows: int) -> dict[str, float]:
    import openvino

    # An exhaustive search takes the same time whatever the bank holds.
    peer.model.memory_bank = torch.randn(rows, 1536)
    image = torch.rand(1, 3, 256, 256)
    compiled = openvino.compile_model(
        openvino.convert_model(Scores().eval(), example_input=image, input=[1, 3, 256, 256]), "CPU"
    )
    times = []
    for _ in range(13):
        start = time.perf_counter()
        compiled(image.numpy())
        times.append(time.perf_counter() - start)
    return {"median_ms": 1000 * statistics.median(times[3:])}


class Scores(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = peer.model

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        found = self.model(image)
        return found.pred_score, found.anomaly_map


print(json.dumps(latency(int(sys.argv[2])) if sys.argv[1] == "--latency" else accuracy(Path(sys.argv[1]))))
