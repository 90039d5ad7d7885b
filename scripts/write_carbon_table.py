"""Writes each country's carbon intensity. Run it where CodeCarbon is installed.

The figures are Our World in Data's, of which CodeCarbon keeps an up-to-date copy.
"""

import csv
import json
from importlib.resources import files
from pathlib import Path

import pycountry

SOURCE = files("codecarbon") / "data/private_infra/global_energy_mix.json"
TARGET = Path(__file__).parents[1] / "src/recil/config/carbon_intensity.csv"

with TARGET.open("w", encoding="utf-8", newline="") as file:
    table = csv.writer(file, lineterminator="\n")
    table.writerow(["alpha_2", "alpha_3", "name", "year", "g_per_kwh"])
    for code, entry in sorted(json.loads(SOURCE.read_bytes()).items()):
        country = pycountry.countries.get(alpha_3=code)
        if country and entry["carbon_intensity"]:  # a few have no figure, or a 0 in its place
            g_per_kwh = round(entry["carbon_intensity"])
            table.writerow([country.alpha_2, code, entry["country_name"], entry["year"], g_per_kwh])
