"""The ways to ask a deployed model without recil: the manual's script, and MLflow."""

import re
import shutil
from pathlib import Path

from PIL import Image

from tests.support.commands import CHECKOUT


def manuals_script(model):
    """Run the last Python block of docs/deploying.md on a model, and return its globals."""
    page = (CHECKOUT / "docs/deploying.md").read_text()
    code = re.findall(r"```python\n(.*?)```", page, re.S)[-1]
    shutil.copy(model, "model.onnx")
    Image.new("RGB", (9, 9)).save("photo.jpg")
    namespace = {}
    exec(code, namespace)
    return namespace


def model_uri(run):
    return f"runs:/{run.results.mlflow['run_id']}/model"


def mlflow_answers(model, paths, params=None, **columns):
    """Return the class that a loaded MLflow model gives each photo."""
    import pandas as pd  # here, so that the tests of the manual's script need no pandas

    photos = pd.DataFrame({"photo": [Path(path).read_bytes() for path in paths], **columns})
    return model.predict(photos, params=params)["class"].tolist()
