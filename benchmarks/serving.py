"""The server under load, beside a plain handler; under `kill -9`; over many requests; with a large log.

    python benchmarks/serving.py PROJECT [throughput] [kills] [endurance] [million]

PROJECT holds a classifier fitted on TrashNet, and is copied, not changed. `throughput` needs wrk.
"""

import http.client
import io
import json
import os
import random
import secrets
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from common import DATA, FIELDSIGHT, header, row, run
from PIL import Image

import fieldsight
from fieldsight.project.log import DecisionLog, Keeping, entries_for
from fieldsight.project.models import model_folder

HERE = Path(__file__).parent
PHOTOS = random.Random(0).sample(sorted((DATA / "trashnet").glob("*/*.jpg")), 1000)
ROUNDS, SECONDS, CONNECTIONS = 3, 3, 16
KILLS, REQUESTS, DECISIONS = 50, 100_000, 1_000_000


@contextmanager
def started(*command):
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), env=environment, **pipes) as process:
        try:
            yield json.loads(process.stdout.readline())["url"], process
        finally:
            process.terminate()


def serving(project, *options):
    return started(FIELDSIGHT, "serve", "--project", project, "--port", 0, "--json", *options)


def connect(url):
    return closing(http.client.HTTPConnection(url.removeprefix("http://"), timeout=60))


def ask(connection, path, body=None, kind="application/json"):
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, body, {"Content-Type": kind})
    response = connection.getresponse()
    return response, response.read()


def memory_mb(process, field="VmRSS"):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def wrk(url, folder, connections, seconds=SECONDS):
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", "-s", HERE / "serving.lua"]
    found = json.loads(run("wrk", *options, url, "--", folder, secrets.token_hex(4)).output.splitlines()[-1])
    assert not found["failed"], found
    time.sleep(connections / found["rate"])  # what was in flight must not slow the next run
    return found


def throughput(project):
    peer_command = sys.executable, HERE / "serving_peer.py", model_folder(project, None)
    header(
        "JPEG", "requests/s", "plain, async", "plain, threads", "times faster", "one client p50, p99 ms", "MB"
    )
    with serving(project) as (ours, process), started(*peer_command) as (peer, _):
        for size in ((384, 288), (1280, 960), (1920, 1440)):
            folder = project.parent / f"{size[0]}"
            folder.mkdir()
            for number, photo in enumerate(PHOTOS[:200]):
                Image.open(photo).resize(size).save(folder / f"{number}.jpg", quality=90)
            urls = f"{ours}/predict?camera=left", f"{peer}/async", f"{peer}/threads"
            rates = [[wrk(url, folder, CONNECTIONS)["rate"] for url in urls] for _ in range(ROUNDS)]
            ratios = sorted(own / max(others) for own, *others in rates)
            alone = wrk(urls[0], folder, 1, 2 * SECONDS)
            row(
                "{}x{}".format(*size),
                *(f"{statistics.median(column):.0f}" for column in zip(*rates, strict=True)),
                ", ".join(f"{ratio:.2f}" for ratio in ratios),
                f"{alone['p50']:.1f}, {alone['p99']:.1f}",
                f"{memory_mb(process, 'VmHWM'):.0f}",
            )


def kills(project):
    photos, rng = [photo.read_bytes() for photo in PHOTOS[:100]], random.Random(0)
    decisions, labels = [], []

    def decide(connection):
        response, body = ask(
            connection, "/predict", rng.choice(photos) + secrets.token_bytes(8), "image/jpeg"
        )
        assert response.status == 200, body
        decisions.append((int(response.headers["X-Decision"]), json.loads(body)))

    def review(connection):
        reviewer = {"reviewer": str(threading.get_ident())}
        if case := json.loads(ask(connection, "/review/next", reviewer)[1])["case"]:
            response, body = ask(connection, f"/review/{case['number']}/label", reviewer | {"label": "glass"})
            assert response.status == 200, body
            labels.append((case["number"], reviewer["reviewer"]))

    def until_killed(url, step):
        with connect(url) as connection, suppress(OSError, http.client.HTTPException):
            while True:
                step(connection)

    lost = Counter()
    for _ in range(KILLS):
        with serving(project, "--sample", 0.3) as (url, process), ThreadPoolExecutor(10) as pool:
            clients = [pool.submit(until_killed, url, step) for step in [decide] * 8 + [review] * 2]
            before = len(labels)
            while len(labels) < before + 2 and not any(client.done() for client in clients):
                time.sleep(0.02)
            time.sleep(rng.uniform(0, 0.3))
            process.kill()
            for client in clients:
                client.result()
        with closing(sqlite3.connect(project / "project.db")) as database:
            lost["damaged"] += database.execute("PRAGMA integrity_check").fetchone() != ("ok",)
            stored = dict(database.execute("SELECT number, answer FROM decisions"))
            lost["decisions"] += sum(
                json.loads(stored.get(number, "0")) != sent for number, sent in decisions
            )
            lost["labels"] += len(set(labels) - set(database.execute('SELECT "case", reviewer FROM reviews')))
            for name, size in database.execute("SELECT picture, bytes FROM cases"):
                lost["pictures"] += (project / "field" / name).stat().st_size != size
    header("kills", "acknowledged decisions", "acknowledged labels", "lost or damaged")
    row(KILLS, len(decisions), len(labels), dict(lost))


def endurance(project):
    photos, huge = [photo.read_bytes() for photo in PHOTOS[:200]], io.BytesIO()
    Image.new("1", (12_000, 12_000)).save(huge, "PNG")
    form = "multipart/form-data; boundary=b"
    broken = [
        (b"", "image/jpeg", 422, "empty file"),
        (photos[0][:4000], "image/jpeg", 422, "damaged"),
        (b"<html>not found</html>", "image/jpeg", 422, "not an image"),
        (huge.getvalue(), "image/png", 413, "megapixels"),
        (b'--b\r\nContent-Disposition: form-data; name="a"\r\n\r\n1\r\n--b--\r\n', form, 400, "no file"),
        (b"no form at all", form, 400, "multipart"),
    ]
    outcomes, memory, numbers = Counter(), {}, iter(range(REQUESTS))

    def client(url, process):
        with connect(url) as connection:
            for number in numbers:
                sound = photos[number % 200] + str(number).encode(), "image/jpeg", 200, "predicted"
                body, kind, status, cause = broken[number // 5 % len(broken)] if number % 5 == 0 else sound
                response, answer = ask(connection, f"/predict?camera={number % 3}", body, kind)
                outcomes[status, response.status == status and cause in answer.decode().lower()] += 1
                if (number + 1) % (REQUESTS // 10) == 0:
                    memory[number + 1] = round(memory_mb(process))

    with serving(project) as (url, process), ThreadPoolExecutor(16) as pool:
        for done in [pool.submit(client, url, process) for _ in range(16)]:
            done.result()
    header("requests by expected status, and whether status and cause were right", "MB after each tenth")
    row(dict(outcomes), list(memory.values()))


def million(project):
    model, contents = fieldsight.load(model_folder(project, None)), [photo.read_bytes() for photo in PHOTOS]
    real = [
        entry
        for batch in model.run(contents)
        for nothing in [[None] * len(batch.sources)]
        for entry in entries_for(batch, model.decide(batch), batch.sources, nothing, nothing)
    ]
    rng = random.Random(0)
    with closing(DecisionLog(project, Keeping(disk_cap=0))) as log:
        for start in range(0, DECISIONS, 10_000):
            drawn = enumerate(rng.choices(real, k=10_000), start)
            log.append([replace(e, hash=f"{n:032x}", metadata={"camera": f"c{n % 8}"}) for n, e in drawn])
    # The cases are written directly and share one picture, which spares the disk 140,000 files.
    (project / "field" / "one.jpg").write_bytes(contents[0])
    with closing(sqlite3.connect(project / "project.db")) as database, database:
        database.executescript("""
            INSERT INTO cases SELECT number, hash, 'one.jpg', 1, iif(number % 50, NULL, 50),
                iif(number % 50, number, -number), 1, iif(number % 3, 'waiting', 'labelled'),
                iif(number % 3, NULL, answer ->> 'predicted')
                FROM decisions WHERE number % 50 = 0 OR number % 8 = 1;
            INSERT INTO reviews SELECT NULL, 0, number, 'a', label, 0 FROM cases WHERE label IS NOT NULL;
        """)
    header(f"{DECISIONS:,} decisions, {(project / 'project.db').stat().st_size / 1e6:.0f} MB", "seconds")
    with serving(project) as (url, _), connect(url) as connection:
        for path, body in (
            ("/", None),
            ("/review/next", {"reviewer": "b"}),
            ("/review/50/label", {"reviewer": "b", "label": "glass"}),
            ("/monitor", None),
            (f"/decisions?after={DECISIONS // 2}", None),
            ("/metrics", None),
        ):
            start = time.perf_counter()
            response, answer = ask(connection, path, body)
            assert response.status == 200, answer
            row(path, f"{time.perf_counter() - start:.2f}")
    for name in ("monitor", "status"):
        done = run(FIELDSIGHT, name, "--project", project)
        row(f"fieldsight {name}, whole command", f"{done.seconds:.2f}")
    start = time.perf_counter()
    fieldsight.monitor(project=project)
    row("fieldsight.monitor()", f"{time.perf_counter() - start:.2f}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (throughput, kills, endurance, million)}
    for name in sys.argv[2:] or parts:
        with tempfile.TemporaryDirectory() as work:
            parts[name](
                shutil.copytree(sys.argv[1], Path(work, "project"), ignore=shutil.ignore_patterns("cache"))
            )
