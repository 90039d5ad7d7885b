"""Starts a real station in a subprocess, on a free port of loopback, and calls it."""

import csv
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
    """A session whose requests take a path on the station instead of a URL."""

    def __init__(self, url, process=None):
        super().__init__()
        self.url = url.rstrip("/")
        self.process = process
        self.trust_env = False  # use no proxy

    def request(self, method, path, **options):
        options.setdefault("timeout", 60)
        return super().request(method, self.url + path, **options)

    def json(self, path, method="GET", **options):
        """Return the JSON of a request that must succeed."""
        response = self.request(method, path, **options)
        assert response.ok, response.text
        return response.json()

    def ask(self, photo, **params):
        """Return the station's answer for an encoded photo."""
        return self.json("/predict", "POST", data=photo, params=params)

    def teach(self, class_name, photos):
        """Add encoded photos to a class, and return their names."""
        params = {"class": class_name}
        return [self.json("/taught", "POST", data=photo, params=params) for photo in photos]

    def label(self, photos, class_name):
        """Label photos by their names or by their answers' ids, and return their new names."""
        labels = {"photos": [str(photo) for photo in photos], "class": class_name}
        return self.json("/labels", "POST", json=labels)

    def exported(self):
        """Return the rows of /answers.csv."""
        text = self.get("/answers.csv").content.decode("utf-8-sig")
        return list(csv.DictReader(io.StringIO(text, newline="")))

    def finish(self, path, **body):
        """Start a job, wait for it, and return its outcome."""
        number = self.json(path, "POST", json=body)["number"]

        def outcome():
            job = self.json(f"/jobs/{number}")
            return None if job["state"] == "working" else job

        return until(outcome)


@contextmanager
def serving(run, *options, command=(BIN / "recil",), stderr=None, **variables):
    """Yield a client of `recil serve RUN OPTIONS`, with `variables` added to its environment."""
    arguments = [*command, "serve", run, "--port", "0", *map(str, options)]
    environment = os.environ | variables
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, stderr=stderr, text=True, env=environment
    ) as process:
        try:
            url = process.stdout.readline().split()[-1]  # its first line ends with its address
            with Client(url, process) as client:
                yield client
        finally:
            process.terminate()


def until(condition, seconds=120, pause_s=0.05):
    """Call `condition` until its result is true, and return that result."""
    deadline_s = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline_s
        time.sleep(pause_s)
    return result


def encoded(photo, file_format="PNG"):
    content = io.BytesIO()
    photo.save(content, file_format)
    return content.getvalue()


def shots(colour, count, first=0):
    """Return encoded photos like those of `write_photo`. Each `first` gives other noise."""
    rng = np.random.default_rng([first, *colour])
    noise = rng.integers(-30, 30, (count, 20, 24, 3))
    photos = (noise + colour).clip(0).astype(np.uint8)
    return [encoded(Image.fromarray(pixels)) for pixels in photos]
