"""The CO₂ that a kilowatt-hour causes, as the user states it or as it is in their country.

`carbon_intensity.csv` has each country's latest yearly mean for its electricity, in grams of CO₂
equivalent. It is from Ember and the Energy Institute, as processed by Our World in Data, under
CC BY 4.0. `scripts/write_carbon_table.py` renews it.
"""

import csv
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from recil.config.declared import BOOKKEEPING, SettingsModel
from recil.errors import InputError, suggest

_TABLE = Path(__file__).with_name("carbon_intensity.csv")


class CarbonRate(BaseModel, frozen=True):
    """The grams of CO₂ for each kilowatt-hour, and the source of that figure."""

    g_per_kwh: float
    source: str

    def __str__(self) -> str:
        return f"{self.g_per_kwh:g} g a kWh ({self.source})"


def _row_of(country: str) -> dict[str, str]:
    with _TABLE.open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        names = [row[column].casefold() for column in ("alpha_2", "alpha_3", "name")]
        if country.strip().casefold() in names:
            return row
    otherwise = "Give its English name or its ISO code, such as DE, or give --co2-g-per-kwh."
    raise ValueError(suggest(country.title(), (row["name"] for row in rows), otherwise))


def _iso_code(country: str) -> str:
    return _row_of(country)["alpha_3"]


class CarbonSettings(SettingsModel):
    """The settings that say how much CO₂ the energy causes."""

    co2_g_per_kwh: Annotated[float | None, BOOKKEEPING] = Field(
        default=None,
        ge=0,
        title="Carbon",
        description="also report CO2, at this rate",
    )
    country: Annotated[Annotated[str, AfterValidator(_iso_code)] | None, BOOKKEEPING] = Field(
        default=None,
        description="also report CO2, at the mean rate of this country, such as DE or Germany",
    )

    @model_validator(mode="after")
    def _require_one_rate(self) -> Self:
        if self.co2_g_per_kwh is not None and self.country:
            raise InputError("There are two carbon rates.", "Give --co2-g-per-kwh or --country.")
        return self

    @property
    def carbon(self) -> CarbonRate | None:
        """The rate that these settings give, if any."""
        if self.co2_g_per_kwh is not None:
            return CarbonRate(g_per_kwh=self.co2_g_per_kwh, source="as stated")
        if self.country is None:
            return None
        row = _row_of(self.country)
        source = f"{row['name']} in {row['year']}, by Ember and Our World in Data"
        return CarbonRate(g_per_kwh=float(row["g_per_kwh"]), source=source)
