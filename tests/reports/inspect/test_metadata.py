"""Metadata tables, as spreadsheets save them."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recil.errors import InputError
from recil.reports.inspect.metadata import read_metadata, read_number

CLEAN = "Class,Superclass,Weight (g),Length\nnut,Fastener,2.5,12\nhub,Gehäuse,1250,80.25\n"


def read(text, encoding="utf-8", **options):
    Path("parts.csv").write_bytes(text.encode(encoding))
    return read_metadata(Path("parts.csv"), **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("ä", "a\u0308").replace("Length\n", "Length\n,,g,[mm]\n"),
        CLEAN.replace("Length\n", "Length\n,,-,-\n"),
        CLEAN.replace("Length\n", "Length\n-,–,g,-\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("1250", "1.250"),
        "Weight, length and more;;;\n;;;\n" + CLEAN.replace(",", ";") + "Total;;1252.5;\n",
        CLEAN.replace("2.5", '"2,5"').replace("80.25", '"80,25"'),
        CLEAN.replace("1250", '"1,250.00"').replace("Weight (g)", " WEIGHT_G "),
        CLEAN.replace("2.5", "2.5 g").replace("1250", "1 250 g") + "\nAs of May\n",
        CLEAN.replace("Class,Superclass,Weight (g),Length", "Teil,Oberklasse,Gewicht [g],Länge"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(text):
    metadata = read(text)
    assert metadata.rows == 2
    assert metadata.superclasses == {"Fastener": 1, "Gehäuse": 1}
    assert [measure.values for measure in metadata.measures] == [[2.5, 1250], [12, 80.25]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("class;weight\na;1.250\nb;7\n", "line 2 .* 1.250 could have a decimal or a thousands"),
        ('class,weight\na,"1,250"\n', "1,250 could have"),
        ("class,weight\na,1,5\n", "Line 2 .* more cells"),
        ("class;weight\na;1,5\nb;2,5\nc;2.5\n", "line 4 .* '2.5' .* decimal comma"),
        ("class,weight\na,5 g\nb,2 kg\n", "line 3 .* another unit"),
        ("class,weight\na,heavy\n", "'heavy' under weight is no number"),
        ("class,net weight,gross weight\na,1,2\n", "several columns for the weight"),
        ("class,colour\na,red\n", "no column called"),
        ("", "no column called"),
        ("class,weight\n", "no row below"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_spellings_of_one_superclass_are_one():
    assert read("superclass\nGear\nGEAR\ngear.\nNut\n").superclasses == {"Gear": 3, "Nut": 1}


def test_another_encoding_is_named():
    with pytest.raises(InputError, match="not UTF-8"):
        read(CLEAN, "cp1252")


def test_the_decimal_mark_can_be_given_and_gaps_are_counted():
    metadata = read("class;weight\na;1.250\nb;n/a\nc;\n", decimal="comma")
    assert metadata.measures[0].values == [1250]
    assert "2 of its 3 rows have no weight." in metadata.notes


@given(st.integers(0, 10**11), st.booleans())
def test_any_amount_is_read_back_under_either_mark(hundredths, is_grouped):
    amount = hundredths / 100
    with_point = f"{amount:,.2f}" if is_grouped else f"{amount:.2f}"
    with_comma = with_point.translate(str.maketrans(".,", ",."))
    assert read_number(with_point, "point") == amount
    assert read_number(with_comma, "comma") == amount
