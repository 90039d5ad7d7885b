"""A real station in a process of its own, on a free port of loopback."""

import io
import os
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import requests
from PIL import Image

from tests.support.commands import BIN


class Client(requests.Session):
    def __init__(self, url, process=None):
        super().__init__()
        self.url, self.process, self.trust_env = url.rstrip("/"), process, False

    def request(self, method, path, **options):
        return super().request(method, self.url + path, **{"timeout": 60, **options})

    def json(self, path, method="GET", **options):
        response = self.request(method, path, **options)
        assert response.ok, response.text
        return response.json()

    def ask(self, photo, **params):
        return self.json("/predict", "POST", data=photo, params=params)

    def teach(self, name, photos):
        return [self.json("/taught", "POST", data=one, params={"class": name}) for one in photos]

    def label(self, photos, name):
        return self.json("/labels", "POST", json={"photos": [*map(str, photos)], "class": name})

    def finish(self, path, **body):
        """Start a job, and return its outcome."""
        number = self.json(path, "POST", json=body)["number"]
        return until(lambda: (job := self.json(f"/jobs/{number}"))["state"] != "working" and job)


@contextmanager
def serving(run, *options, command=(BIN / "recil",), stderr=None, **variables):
    words = [*command, "serve", run, "--port", "0", *map(str, options)]
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=stderr, text=True, env=os.environ | variables
    ) as process:
        try:
            with Client(process.stdout.readline().split()[-1], process) as client:
                yield client
        finally:
            process.terminate()


def until(condition, seconds=120, pause_s=0.05):
    """Return the first true result."""
    deadline_s = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline_s
        time.sleep(pause_s)
    return result


def encoded(photo, kind="PNG"):
    content = io.BytesIO()
    photo.save(content, kind)
    return content.getvalue()


def shots(colour, count, first=0):
    """Return files like those of `write_photo`, but of other noise."""
    noise = np.random.default_rng([first, *colour]).integers(-30, 30, (count, 20, 24, 3))
    return [encoded(Image.fromarray((one + colour).clip(0).astype(np.uint8))) for one in noise]
