"""Nothing leaves the machine, and no secret is stored."""

import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import timm
from safetensors.torch import save_file

from recil.runs.link import environment_link, uri_with_secrets
from tests.support.commands import CHECKOUT
from tests.support.station import shoot
from tests.support.weights import as_downloaded

TELEMETRY = """
import os, sys, recil
assert not {"mlflow", "onnxruntime", "huggingface_hub"} & sys.modules.keys()
import huggingface_hub.constants, mlflow.environment_variables as of_mlflow
print(of_mlflow.MLFLOW_DISABLE_TELEMETRY.get(), huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY)
print(os.environ["ORT_DISABLE_TELEMETRY"])
"""


def test_telemetry_is_off_before_any_library_is_imported():
    bare = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    done = subprocess.run([sys.executable, "-c", TELEMETRY], env=bare, capture_output=True)
    assert done.stdout.split() == [b"True", b"True", b"1"], done.stderr


@pytest.mark.parametrize(
    ("uri", "stored"),
    [
        ("postgresql://bob:s3cret@db/runs", "postgresql://bob@db/runs"),
        ("postgresql://bob:s3@c?r#et@db:5432/runs", "postgresql://bob@db:5432/runs"),
        ("postgresql://bob@db/runs?password=s3cret", "postgresql://bob@db/runs"),
        ("postgresql://db/runs?sslpassword=s3cret&user=bob", "postgresql://db/runs?user=bob"),
        ("mysql://bob@db/runs?charset=utf8&passwd=s3cret", "mysql://bob@db/runs?charset=utf8"),
        ("mssql+pyodbc:///?odbc_connect=UID%3Dbob%3BPWD%3Ds3cret", "mssql+pyodbc:///"),
        ("http://127.0.0.1:5000/a@b", "http://127.0.0.1:5000/a@b"),
    ],
)
def test_a_store_is_used_with_its_password_and_recorded_without(uri, stored, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert environment_link()["tracking_uri"] == stored
    assert uri_with_secrets(environment_link()) == uri


EVERYTHING = '''
import os, pathlib, shutil, subprocess, sys, recil
from tests.support.serving import serving
options = {"meter": "none", "inference_seconds": 0, "image_size": 32}
run = recil.learn("data", effort="low", **options)
shutil.copytree("later/c", "data/c")
assert recil.update(run.folder, settle_seconds=0).has_task
recil.run("custom", data="data", increments="2,1", epoch_scale=0.001, **options)
photo = pathlib.Path("data/c/c0.png").read_bytes()
# As a server loads it: without recil, and with MLflow's own switch alone.
served = f"""import mlflow, pandas
model = mlflow.pyfunc.load_model("runs:/{run.results.mlflow['run_id']}/model")
assert model.predict(pandas.DataFrame({{"photo": [{photo!r}]}}))["score"][0] > 0"""
bare = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
bare["MLFLOW_DISABLE_TELEMETRY"] = "true"
subprocess.run([sys.executable, "-c", served], env=bare, check=True)
with serving(run.folder) as station:
    assert station.ask(photo)["top"]
    assert station.finish("/update")["state"] == "unchanged"
'''


def addresses_tried(script):
    """Run it as a user would, and return each address that a process of it turned to."""
    of_tests = re.compile("TELEMETRY|OFFLINE|PROXY|PYTEST|^CI$|^XDG_", re.IGNORECASE)
    bare = {name: value for name, value in os.environ.items() if not of_tests.search(name)}
    bare |= {"HOME": str(Path("user").absolute()), "PYTHONPATH": str(CHECKOUT)}
    tracing = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-o",
        "calls",
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg",
    ]
    done = subprocess.run([*tracing, sys.executable, "-c", script], env=bare, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    found = re.findall(r'sin6?_port=htons\((\d+)\)[^}]*?"([^"]+)"', Path("calls").read_text())
    return {(address, int(port)) for port, address in found}


@pytest.mark.station
def test_no_command_looks_beyond_loopback_or_writes_a_device_id():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
    for name, folder in zip("abc", ("data", "data", "later"), strict=True):
        shoot(name, range(12), folder=folder)
    for name in ("mobilenetv3_large_100.ra_in1k", "resnet18.tv_in1k"):
        weights = timm.create_model(name).state_dict()
        save_file(weights, as_downloaded(f"timm/{name}") / "model.safetensors")
    Path("user").mkdir()
    tried = addresses_tried(EVERYTHING)
    assert {address for address, _ in tried} == {"127.0.0.1"}  # the station's, so tracing works
    assert 53 not in {port for _, port in tried}
    written = [path for path in Path("user").rglob("*") if path.is_file()]
    assert [
        path
        for path in written
        if "matplotlib" not in path.parts and "fontconfig" not in path.parts
    ] == []
