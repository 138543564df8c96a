"""A real server in a thread, and a small client for it."""

import http.client
import io
import json
import queue
import sqlite3
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

from helpers import photo
from PIL import Image

import fieldsight

PROJECT = Path("fieldsight-project")


def encoded(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


def png(seed, label="good"):
    return encoded(photo(seed, label))


def strange(seed):
    """Unlike any training image, so it goes to review."""
    return encoded(photo(seed) * 37)


def sql(query, *values):
    with closing(sqlite3.connect(PROJECT / "project.db")) as database, database:
        return database.execute(query, values).fetchall()


def wait_for(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


class Client:
    def __init__(self, url):
        self.url = url
        self.address = "127.0.0.1", int(url.rpartition(":")[2])

    def __call__(self, path, body=None, headers=None, **fields):
        headers = dict(headers or {})
        if fields:
            body, headers["Content-Type"] = json.dumps(fields), "application/json"
        with closing(http.client.HTTPConnection(*self.address, timeout=30)) as connection:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            content = response.read()
        parsed = json.loads(content) if "json" in response.headers["Content-Type"] else None
        return SimpleNamespace(status=response.status, headers=response.headers, content=content, json=parsed)

    def decide(self, content, query=""):
        """The decision's number."""
        response = self(f"/predict?{query}", content)
        assert response.status == 200, response.content
        return int(response.headers["X-Decision"])


@contextmanager
def served(**options):
    news = queue.SimpleQueue()

    def run():
        try:
            fieldsight.serve(port=0, started=news.put, **options)
        except Exception as error:
            news.put(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    server = news.get(timeout=60)
    if isinstance(server, Exception):
        raise server
    try:
        yield Client(server.url)
    finally:
        server.stop()
        thread.join()
