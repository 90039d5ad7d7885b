"""Classify photos with a run's deployed model."""

from argparse import ArgumentParser, Namespace

import recil
from recil.cli.options import add_settings
from recil.config.routine_settings import PredictSettings
from recil.errors import InputError, name_some


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run's folder or MLflow id, or a model.onnx")
    parser.add_argument("images", nargs="+", metavar="IMAGE", help="a photo, or a folder of them")
    parser.add_argument(
        "--format", choices=("table", "csv", "json"), default="table", help="[table]"
    )
    add_settings(parser, PredictSettings)


def execute(arguments: Namespace) -> int:
    from recil.terminal.predictions import PRINTERS

    options = dict(vars(arguments))
    print_all = PRINTERS[options.pop("format")]
    predictions = recil.predict(options.pop("run"), *options.pop("images"), **options)
    print_all(predictions)
    if faults := [f"{one.file} ({one.fault})" for one in predictions if one.fault]:
        raise InputError(
            f"These photos cannot be decoded ({len(faults):,}): {name_some(faults)}.",
            "Replace or remove them. The others have their answers.",
        )
    return 0
