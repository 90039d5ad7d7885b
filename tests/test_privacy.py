"""Nothing leaves the machine, and no secret is stored."""

import os
import subprocess
import sys

import pytest

from recil.runs.tracking.link import environment_link, usable_uri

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
    assert usable_uri(environment_link()) == uri
