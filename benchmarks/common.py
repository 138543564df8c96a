"""What the benchmarks share: where the data and the peers are, and timing a whole command."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import elpv_dataset

REPOSITORY = Path(__file__).resolve().parents[1]
SHARED = Path(os.environ.get("FIELDSIGHT_SHARED", REPOSITORY.parent / "shared"))
DATA = SHARED / "data"
PEER_PYTHON = os.environ.get("PEER_PYTHON", str(REPOSITORY / ".venv-peers" / "bin" / "python"))
FIELDSIGHT = str(Path(sys.executable).with_name("fieldsight"))

# Each table, the folder where its paths start, and its group column.
SETS = {
    "tiles": (DATA / "magnetic-tile.csv", DATA, "tile"),
    "TrashNet": (DATA / "trashnet.csv", DATA, None),
    "solar cells": (DATA / "solar-cells.csv", Path(elpv_dataset.__file__).parent / "data", "module"),
}
NORMAL = {"tiles": "Free", "solar cells": "functional"}
# A child's peak memory starts at its parent's, so a small process stands between.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
print("", time.perf_counter() - start, usage.ru_maxrss, file=sys.stderr)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_mb: float
    output: str

    def json(self) -> Any:
        """The command's JSON document, or a peer script's last line."""
        return json.loads(
            self.output if self.output[0] in "{[" and self.output[1] == "\n" else self.output.splitlines()[-1]
        )


def run(*command: object, **environment: str) -> Run:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    quiet = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
    done = subprocess.run(
        [sys.executable, "-S", "-c", LAUNCHER, *map(str, command)],
        capture_output=True,
        text=True,
        env=inherited | quiet | environment,
    )
    if done.returncode not in (0, 3):
        sys.exit(f"{command} failed:\n{done.stderr[-2000:]}")
    seconds, peak_kb = map(float, done.stderr.split()[-2:])
    return Run(seconds, peak_kb / 1024, done.stdout)


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))
