import base64
import http.client
import json
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest
from field_helpers import PROJECT, Client, png, served, sql, strange, wait_for
from helpers import command
from prometheus_client.parser import text_string_to_metric_families

import fieldsight
from fieldsight.images.decode import decode
from fieldsight.project import log
from fieldsight.project.project import Project
from fieldsight.project.records import PROMOTION, Event, now
from fieldsight.runtime.model import Model
from fieldsight.server import engine

pytestmark = pytest.mark.usefixtures("fitted")
TOKEN = "a-token-for-this-test"
FORM = {"Content-Type": "multipart/form-data; boundary=b"}


def form(*files, **fields):
    parts = [f'name="{name}"\r\n\r\n{value}'.encode() for name, value in fields.items()]
    parts += [b'name="file"; filename="a.png"\r\n\r\n' + content for content in files]
    return (
        b"".join(b"--b\r\nContent-Disposition: form-data; " + part + b"\r\n" for part in parts) + b"--b--\r\n"
    )


def metric(client, name, **labels):
    families = text_string_to_metric_families(client("/metrics").content.decode())
    samples = [
        sample for family in families for sample in family.samples if sample.name == f"fieldsight_{name}"
    ]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


@pytest.fixture
def held_model(monkeypatch):
    """While the event is clear, the network does not answer."""
    going, infer = threading.Event(), Model.infer
    going.set()
    monkeypatch.setattr(Model, "infer", lambda *given, **more: going.wait(20) and infer(*given, **more))
    return going


def test_it_answers_as_predict_does_and_logs_what_it_answered(model):
    images = [png(900 + n, label) for n, label in enumerate(["good", "spot", "crack"] * 6)] + [strange(0)]
    with served() as client, ThreadPoolExecutor(len(images)) as pool:
        answers = list(pool.map(lambda image: client("/predict?Camera=left&lot=7", image), images))
        logged = {row["number"]: row for row in client("/decisions").json}
        for answer, expected in zip(answers, model.predict(images), strict=True):
            assert list(answer.json) == list(expected)
            assert answer.json == pytest.approx(expected, abs=1e-4)
            row = logged[int(answer.headers["X-Decision"])]
            assert (row["answer"], row["metadata"]) == (answer.json, {"camera": "left", "lot": "7"})
        assert metric(client, "decisions_total", reason="unfamiliar") >= 1
        assert metric(client, "requests_total", status="200") == len(images)

        in_a_form = client("/predict", form(images[1], camera="右"), FORM)
        assert in_a_form.json == pytest.approx(answers[1].json | {"path": "a.png"}, abs=1e-4)
        assert client(f"/decisions?after={len(images)}").json[0]["metadata"] == {"camera": "右"}
        assert {"/predict", "/health", "/metrics"} <= set(client("/openapi.json").json["paths"])


def test_a_heat_map_comes_on_request():
    with served() as client:
        plain, mapped = (client(f"/predict{query}", png(900, "spot")).json for query in ("", "?heatmap=true"))
    picture = decode(base64.b64decode(mapped.pop("heatmap").removeprefix("data:image/jpeg;base64,")))
    assert picture.size[0] == picture.size[1] >= 96
    assert mapped == pytest.approx(plain, abs=1e-4)


def test_each_bad_upload_gets_a_4xx_with_its_cause():
    image, path = png(1), next(Path("photos/good").iterdir()).absolute()
    cases = [
        ("", b"", {}, 422, "empty file"),
        ("", image[:500], {}, 422, "damaged"),
        ("", b"<html></html>", {}, 422, "not an image"),
        (f"path={path}", str(path).encode(), {}, 422, "not an image"),
        ("", b"P5 2000 2000 255 ", {}, 413, "over 1 megapixels"),
        ("", bytes(3_000_000), {"Connection": "close"}, 413, "over 0.1 MB"),
        ("", iter([bytes(60_000)] * 3), {}, 413, "over 0.1 MB"),
        ("", form(camera="a"), FORM, 400, "no file"),
        ("", form(image, image), FORM, 400, "Too many files"),
        ("", form(image)[:-2000], FORM, 400, ""),
        ("", b"no form", FORM, 400, "multipart"),
        ("", form(image), {"Content-Type": "multipart/form-data"}, 400, "boundary"),
        ("camera=" + "a" * 201, image, {}, 400, "200 characters"),
        ("camera=a%0Ab", image, {}, 400, "printable"),
        ("&".join(f"f{n}=1" for n in range(33)), image, {}, 400, "32 metadata fields"),
        ("heatmap=perhaps", image, {}, 400, "true or false"),
    ]
    with served(max_upload=0.1, max_megapixels=1) as client:
        for query, body, headers, status, cause in cases:
            answer = client(f"/predict?{query}", body, headers)
            assert (answer.status, cause in answer.json["detail"]) == (status, True), answer.json
            assert answer.json.get("action", "review") == "review"
        assert client("/predict", image).status == 200
    assert sql("SELECT count(*) FROM decisions WHERE answer LIKE '%unreadable%'") == [(5,)]


def test_slow_and_endless_requests_are_ended():
    head = b"POST /predict HTTP/1.1\r\nHost: localhost\r\n"
    with served(upload_timeout=0.2) as client:
        silent, slow_head, slow_body, long_head = (
            socket.create_connection(client.address, 10) for _ in range(4)
        )
        slow_head.sendall(head)
        slow_body.sendall(head + b"Content-Length: 100\r\n\r\nabc")
        with pytest.raises(ConnectionError):
            long_head.sendall(head + b"X-Long: " + b"a" * 50_000_000)
        assert client("/health").status == 200
        assert b" 408 " in slow_body.recv(1000)
        assert silent.recv(1) == slow_head.recv(1) == b""


def test_a_full_queue_refuses_at_once_and_then_works_in_batches(held_model, monkeypatch):
    monkeypatch.setattr(engine, "usable_cores", lambda: 2)
    with served(queue=24) as client, ThreadPoolExecutor(24) as pool:
        held_model.clear()
        waiting = [pool.submit(client, "/predict", png(n)) for n in range(24)]
        wait_for(lambda: client("/health").json["queued"] == 24)
        refused = client("/predict", png(0))
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        held_model.set()
        assert {future.result().status for future in waiting} == {200}
        assert metric(client, "batch_size_sum") == 24 == sql("SELECT count(*) FROM decisions")[0][0]
        assert metric(client, "batch_size_count") < 24


def test_nothing_is_automatic_while_the_log_cannot_be_written(monkeypatch):
    monkeypatch.setattr(log, "LOCK_WAIT_SECONDS", 0.05)
    image = png(900, "spot")
    with served() as client:
        assert client("/predict", image).json["action"] == "auto"
        with closing(sqlite3.connect(PROJECT / "project.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            answer, health = client("/predict", image), client("/health")
        assert (answer.status, answer.json["action"], answer.json["reason"]) == (503, "review", "not_logged")
        assert (health.status, health.json["logging"]) == (503, False)
        assert "locked" in health.json["notices"][0]
        assert (client.decide(image), client("/health").json["status"]) == (2, "ok")
        (PROJECT / "project.db").unlink()
        assert client("/predict", image).json["action"] == "review"


def test_at_the_cap_only_discarded_pictures_make_room():
    images = [strange(n) for n in range(5)]
    with served(disk_cap=3.5 * len(images[0]) / 1e6, second_opinions=0) as client:
        numbers = [client.decide(image) for image in images[:4]]
        health = client("/health").json
        assert (numbers, health["status"], health["keeping_pictures"]) == ([1, 2, 3, 4], "degraded", False)
        assert "disk cap" in health["notices"][0] == client("/review/next", reviewer="a").json["notices"][0]
        client("/review/1/label", reviewer="a", label="good")
        client("/review/2/label", reviewer="a", label=None)
        client.decide(images[4])
        assert client("/health").json["keeping_pictures"]
        assert client("/review/2/undo", reviewer="a").status == 404
    assert {file.read_bytes() for file in (PROJECT / "field").iterdir()} == {images[0], images[2], images[4]}


def test_other_sites_can_neither_read_nor_write():
    with served() as client:
        number = client.decide(strange(0))
        picture, own = f"/review/{number}/picture", {"Origin": client.url, "Sec-Fetch-Site": "same-origin"}
        assert (
            client(picture, headers=own).status
            == client(picture, headers={"Host": "localhost:1"}).status
            == 200
        )
        for headers in (
            {"Host": "other.example"},
            {"Host": "localhost.other.example", "Origin": "http://localhost.other.example"},
            {"Host": "["},
            {"Origin": "http://other.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "image"},
        ):
            assert client(picture, headers=headers).status == 403
            assert (
                client(f"/review/{number}/label", headers=headers, reviewer="a", label="good").status == 403
            )
        for path in ("/review/..%2Fproject.db/picture", "/review/99/picture", f"/review/{10**30}/picture"):
            assert client(path).status in (404, 422)
    assert sql("SELECT * FROM reviews") == []


def test_a_token_guards_every_route_but_health(monkeypatch):
    assert "needs a token" in command("serve", "--host", "0.0.0.0", status=2).stderr
    monkeypatch.setenv("FIELDSIGHT_TOKEN", TOKEN)
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    basic = {"Authorization": f"Basic {base64.b64encode(f'ann:{TOKEN}'.encode()).decode()}"}
    with served(allow_host="Line-1.example", disk_cap=0) as client:
        paths = {
            *client("/openapi.json", headers=bearer).json["paths"],
            "/",
            "/docs",
            "/monitor",
            "/review.js",
        }
        for path in paths - {"/health"}:
            for wrong in ("", "Bearer wrong", "Basic !", f"Bearer {TOKEN}x"):
                for body in (None, b"x"):
                    assert client(path.replace("{number}", "1"), body, {"Authorization": wrong}).status == 401
        assert (client("/health").status, client("/health").json["notices"]) == (200, [])
        assert client("/health", headers=bearer).json["notices"]
        assert client("/predict", png(0), bearer | {"Host": "line-1.example"}).status == 200
        assert client("/", headers=basic).status == 200


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sample": 2}, "--sample"),
        ({"queue": 0}, "--queue"),
        ({"token": "short"}, "8 or more"),
        ({"port": -1}, "--port"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(fieldsight.FieldsightError, match=cause):
        fieldsight.serve(**options)


def test_a_port_that_is_taken_is_named():
    with (
        socket.create_server(("127.0.0.1", 0)) as own,
        pytest.raises(fieldsight.FieldsightError, match="--port"),
    ):
        fieldsight.serve(port=own.getsockname()[1])


def test_models_switch_under_load_and_a_broken_one_is_refused(fitted):
    first, answers, done, image = fitted.model, [], threading.Event(), png(900)
    with served() as client, ThreadPoolExecutor(2) as pool:
        second, broken = (fieldsight.recalibrate(review=share).model for share in (0.2, 0.3))
        (PROJECT / "models" / broken / "model.onnx").write_bytes(b"cut short")
        assert client("/health").json["model"] == first, "fitting alone must not change the model in service"

        def load():
            while not done.is_set():
                answers.append(client("/predict", image))

        def is_answered_by(name):
            wait_for(lambda: answers and answers[-1].json["model"] == name)

        clients = [pool.submit(load) for _ in range(2)]
        try:
            fieldsight.promote(second)
            is_answered_by(second)
            with pytest.raises(fieldsight.FieldsightError, match="damaged"):
                fieldsight.promote(broken)
            # As if it had been damaged just after its promotion.
            Project(PROJECT).record(Event(now(), PROMOTION, "", broken))
            wait_for(lambda: client("/health").json["status"] == "degraded")
            assert client("/predict", image).json["model"] == second
            fieldsight.promote(first)
            is_answered_by(first)
        finally:
            done.set()
        assert [future.result() for future in clients] == [None, None]
        assert client("/health").json["status"] == "ok"
    assert {answer.status for answer in answers} == {200}


def test_a_killed_server_loses_nothing_that_it_acknowledged():
    arguments, decided, labelled = ["serve", "--port", "0", "--sample", "1", "--json"], [], []

    def work(client, start):
        with suppress(OSError, http.client.HTTPException):
            for seed in range(start, start + 1000):
                decided.append(number := client.decide(png(seed)))
                assert client(f"/review/{number}/label", reviewer="a", label="good").status == 200
                labelled.append(number)

    with (
        subprocess.Popen([sys.executable, "-m", "fieldsight", *arguments], stdout=subprocess.PIPE) as process,
        ThreadPoolExecutor(4) as pool,
    ):
        try:
            client = Client(json.loads(process.stdout.readline())["url"])
            workers = [pool.submit(work, client, 1000 * n) for n in range(1, 5)]
            wait_for(lambda: len(labelled) > 30)
        finally:
            process.kill()
    assert [worker.result() for worker in workers] == [None] * 4
    assert fieldsight.status().decisions >= max(decided)
    assert sql("PRAGMA integrity_check") == [("ok",)]
    assert {(number,) for number in labelled} <= set(sql("SELECT number FROM cases WHERE label = 'good'"))
    for name, size in sql("SELECT picture, bytes FROM cases"):
        assert (PROJECT / "field" / name).stat().st_size == size
