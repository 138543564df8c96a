"""A real cluster of two nodes and a real S3 server, both on this machine's loopback."""

import json
import os
import shutil
import signal
import socket
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from helpers import command, kinds, make_folder

import fieldsight
from fieldsight import FieldsightError
from fieldsight.cluster import kept_to_this_machine, spreading
from fieldsight.parallel import Known, map_ordered, widest
from fieldsight.progress import listener

ray = pytest.importorskip("ray")
s3fs = pytest.importorskip("s3fs")
ODD_NAME = "photos/spot/pièce [1]*?#.png"


@pytest.fixture(scope="module")
def store(fitted_once):
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    settings = {
        "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }
    with patch.dict(os.environ, settings):
        files = s3fs.S3FileSystem()
        files.mkdir("line")
        images = fitted_once.home.glob("photos/*/*")
        files.pipe(
            {f"line/{path.relative_to(fitted_once.home).as_posix()}": path.read_bytes() for path in images}
        )
        yield files
    server.stop()


@pytest.fixture(scope="module")
def nodes(store):
    from ray.cluster_utils import Cluster

    with kept_to_this_machine():
        cluster = Cluster(shutdown_at_exit=False)
        for _ in range(2):
            cluster.add_node(num_cpus=1, include_dashboard=False, object_store_memory=10**8)
        yield cluster
        ray.shutdown()
        cluster.shutdown()


@pytest.fixture
def address(nodes):
    """Connected already, so that the tests share their workers."""
    ray.init(nodes.address, ignore_reinit_error=True, log_to_driver=False)
    return nodes.address


@pytest.fixture
def no_local_decoding(monkeypatch):
    """Calling it proves that what follows is decoded on the workers."""
    return lambda module: monkeypatch.setattr(f"fieldsight.{module}.decode", pytest.fail)


def rows(predictions, *left_out):
    return [{name: value for name, value in row.items() if name not in left_out} for row in predictions]


@spreading
def workers(ray):
    def whoami(_):
        import ray

        time.sleep(0.1)
        return ray.get_runtime_context().get_node_id(), os.getpid()

    found, deadline = set(), time.monotonic() + 60
    while len(dict(found)) < 2 and time.monotonic() < deadline:
        found.update(map_ordered(whoami, range(6), spread=True))
    return dict(found)


def test_a_folder_in_a_store_is_the_same_data_as_on_a_disk(fitted, store):
    result = fieldsight.fit("s3://line/photos/", project="remote")
    assert (result.splits, result.validation.metrics) == (fitted.splits, fitted.validation.metrics)
    assert fieldsight.status(project="remote").data == ["s3://line/photos"]
    assert fieldsight.test(project="remote").metrics == fieldsight.test().metrics
    assert fieldsight.export(project="remote").agreement == 1
    first = "line/photos/good/0000.png"
    content = store.cat_file(first)
    store.pipe(first, content + b"changed")
    try:
        assert "data_changed" in kinds(fieldsight.add("s3://line/photos", project="remote"))
    finally:
        store.pipe(first, content)


def test_a_table_may_lie_in_a_store_or_point_into_one(fitted, store):
    lines = [f"{path.as_posix()},{path.parent.name}\n" for path in sorted(Path("photos").glob("*/*"))[::3]]
    store.pipe("line/labels.csv", "".join(["path,label\n", *lines]).encode())
    Path("relative.csv").write_text("".join(["path,label\n", *lines]))
    Path("whole.csv").write_text("s3://line/".join(["path,label\n", *lines]))
    shutil.rmtree("fieldsight-project")
    here = fieldsight.split("relative.csv")
    for table, root in (("s3://line/labels.csv", None), ("relative.csv", "s3://line"), ("whole.csv", None)):
        there = fieldsight.split(table, root=root)
        assert (there.path, there.split) == ([f"s3://line/{path}" for path in here.path], here.split)
    Path("gone.csv").write_text("path,label\ns3://line/photos/gone.png,good\n")
    with pytest.raises(FieldsightError, match="row 2: no file"):
        fieldsight.split("gone.csv")


def test_each_object_gets_a_row_and_a_silent_store_gives_none(fitted, store, monkeypatch):
    image = Path("photos/spot/0070.png").read_bytes()
    store.pipe({f"line/odd/{ODD_NAME}": image, "line/odd/empty.png": b"", "line/odd/notes.txt": b"x"})
    found = fieldsight.predict("s3://line/odd", "s3://line/photos/good/0000.png", heatmaps="maps", log=True)
    assert found.path == [
        "s3://line/odd/empty.png",
        f"s3://line/odd/{ODD_NAME}",
        "s3://line/photos/good/0000.png",
    ]
    assert found.predicted == [None, "spot", "good"] and "empty file" in found.findings[0].message
    assert (len(list(Path("maps").iterdir())), fieldsight.status().decisions) == (2, 3)
    for place in ("s3://line/nothing", "s3://no-bucket/a"):
        with pytest.raises(FieldsightError, match="There is no file or folder"):
            fieldsight.predict(place)
    with pytest.raises(FieldsightError, match="only read"):
        fieldsight.predict("photos", output="s3://line/out.csv")
    monkeypatch.setattr(s3fs.S3FileSystem, "_cat_file", refused)
    with pytest.raises(FieldsightError, match="Cannot read s3://line/odd"):
        fieldsight.predict("s3://line/odd")


async def refused(*_, **__):
    raise ConnectionRefusedError


def test_a_cluster_predicts_and_stresses_as_one_machine_does(fitted, address, no_local_decoding):
    Path("photos/spot/empty.png").touch()
    stressing = {"corruption": ["gaussian_noise", "motion_blur"], "severity": 3, "images": 9}
    here, stressed = fieldsight.predict("photos", heatmaps="here"), fieldsight.stress(**stressing)
    assert len(workers(ray=address)) == 2
    assert fieldsight.stress(**stressing, ray=address).corruptions == stressed.corruptions
    no_local_decoding("images.preprocess")
    assert rows(fieldsight.predict("photos", heatmaps="there", log=True, ray=address)) == rows(here)
    maps = [{file.name: file.read_bytes() for file in Path(side).iterdir()} for side in ("here", "there")]
    assert maps[0] == maps[1] and fieldsight.status().decisions == 131
    stored = fieldsight.predict("s3://line/photos", ray=address)
    assert rows(stored, "path") == [
        pytest.approx(row, abs=2e-6) for row in rows(here, "path") if row["predicted"]
    ]


def test_a_cluster_audits_fits_and_searches_as_one_machine_does(fitted, address, no_local_decoding):
    shutil.copytree("photos", "copied")
    shutil.copy("photos/good/0000.png", "copied/good/twin.png")
    make_folder(Path("parts"), {"good": 14})
    audited = fieldsight.audit("copied", project="none")
    fieldsight.fit("parts", project="detector-here")
    no_local_decoding("images.survey")
    assert fieldsight.audit("copied", project="none", ray=address) == audited and audited.duplicates
    result = fieldsight.fit("photos", project="spread", ray=address)
    assert result.validation.metrics == fitted.validation.metrics
    fieldsight.fit("parts", project="detector-there", ray=address)
    here, there = (
        fieldsight.predict("photos/spot", project=f"detector-{side}") for side in ("here", "there")
    )
    assert np.array_equal(here.score, there.score)
    found = fieldsight.search(
        project="spread", backbone=fitted.backbone, precision="fp32", time=1, ray=address
    )
    assert any(candidate.score for candidate in found.candidates)


@pytest.mark.parametrize("lost", ["worker", "node"])
def test_every_input_has_one_row_though_part_of_the_cluster_dies(fitted, nodes, address, lost):
    expected, process_ids, struck = rows(fieldsight.predict("photos")), workers(ray=address).values(), []

    def strike(task, done, total):
        if done == 80:  # by now tasks are running, and more are queued
            struck.append(True)
            if lost == "node":
                nodes.remove_node(next(iter(nodes.worker_nodes)), allow_graceful=False)
            for process in process_ids if lost == "worker" else ():
                os.kill(process, signal.SIGKILL)

    token = listener.set(strike)
    try:
        assert rows(fieldsight.predict("photos", ray=address)) == expected and struck
    finally:
        listener.reset(token)


def test_a_node_that_joins_is_counted(nodes, address, monkeypatch):
    @spreading
    def cores_gained(ray):
        before = widest().cores
        nodes.add_node(num_cpus=1, object_store_memory=10**8)
        return widest().cores - before

    monkeypatch.setattr("fieldsight.cluster.RECOUNT_SECONDS", 0)
    assert cores_gained(ray=address) == 1


def test_quick_items_share_a_task_unless_they_are_large(address):
    def with_task(item):
        import ray

        return item[0], ray.get_runtime_context().get_task_id()

    spread = spreading(lambda items, ray: list(map_ordered(with_task, items, spread=True)))
    found = spread([Known((n, None)) if n % 400 < 3 else (n, b"") for n in range(2000)], ray=address)
    assert [number for number, _ in found] == list(range(2000))
    assert len({task for _, task in found}) < 200
    with patch("fieldsight.cluster.TASK_BYTES", 1000):
        found = spread([(n, bytes(1000)) for n in range(40)], ray=address)
    assert len({task for _, task in found}) == 40


def test_a_workers_complaint_reads_as_it_would_here(address):
    def complain(_):
        raise FieldsightError("a.png: empty file.")

    spread = spreading(lambda function, ray: list(map_ordered(function, [1], spread=True)))
    with pytest.raises(FieldsightError, match=r"^a.png: empty file.$"):
        spread(complain, ray=address)
    with (
        patch("fieldsight.cluster._version", lambda: "0.0"),
        pytest.raises(FieldsightError, match="Install 0"),
    ):
        spread(abs, ray=address)


def test_the_command_starts_a_cluster_that_has_no_api_server(fitted, nodes, monkeypatch):
    assert "dashboard" not in nodes.head_node.all_processes
    done = command("predict", "photos/spot", "--json", "--ray", "local")
    assert json.loads(done.stdout) == rows(fieldsight.predict("photos/spot"))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        closed = "{}:{}".format(*unused.getsockname())
        assert "no cluster answers" in command("predict", "photos", "--ray", closed, status=2).stderr
