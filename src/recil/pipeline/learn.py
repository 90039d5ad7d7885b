"""A run for someone who wants the model, and not a comparison."""

from recil.config.settings import Settings
from recil.data.sources import open_source
from recil.pipeline.run import run_experiment
from recil.runs.folder import Run
from recil.runs.split_file import load_split
from recil.terminal.model import print_model


def learn_model(settings: Settings) -> Run:
    run = run_experiment(settings)
    print_model(run, len(load_split(run, open_source(settings.data)).val))
    return run
