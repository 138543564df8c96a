"""What `.ci/installs` runs in each fresh environment, which has no pytest: use_an_install.py base|train"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import urllib.request
from importlib.util import find_spec
from pathlib import Path

COMMAND = Path(sys.executable).with_name("fieldsight")
STORED = Path(__file__).absolute().parent / "stored" / "format-2-classifier"


def answer(line, status=0):
    done = subprocess.run([COMMAND, *line.split(), "--project", "project", "--json"], capture_output=True)
    assert done.returncode == status, done.stderr.decode()
    return json.loads(done.stdout) if status == 0 else done.stderr.decode()


def base():
    assert find_spec("torch") is None
    then = [row["predicted"] for row in json.loads(Path("decisions.json").read_bytes())]
    assert [row["predicted"] for row in answer("predict photos --heatmaps maps")] == then
    Path("table.csv").write_text("label,predicted\na,a\na,b\nb,b\nb,b\n")
    assert answer("evaluate table.csv --report report.html")["metrics"]["accuracy"]["value"] == 0.75
    assert answer("test")["looks"] == 2
    for line, extra in (("fit --backbone resnet18", "train"), ("predict photos --ray local", "ray")):
        assert f".[{extra}]" in answer(line, status=2)
    serve = [COMMAND, "serve", "--project", "project", "--port", "0", "--json"]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            url = json.loads(server.stdout.readline())["url"]
            row = json.load(urllib.request.urlopen(f"{url}/predict", Path("photos/good/0.jpg").read_bytes()))
            assert row["predicted"] == then[0] and b"<script" in urllib.request.urlopen(url).read()
        finally:
            server.terminate()


def train():
    shutil.rmtree("project")
    shutil.rmtree(os.environ["FIELDSIGHT_CACHE"], ignore_errors=True)
    assert answer("fit photos")["method"] == "classifier"
    assert answer("test")["metrics"]["accuracy"]["value"] == 1
    assert len(answer("predict photos")) == 20


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(shutil.copytree(STORED, Path(scratch, "home")))
        {"base": base, "train": train}[sys.argv[1]]()
        os.chdir(STORED)
