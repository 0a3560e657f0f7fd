"""Old code gets the packages of its day, through the real uv."""

import datetime
import sys

import pytest
from support.folders import offer
from support.tiny import PLATFORM, PYTHON

from tfsetup.model.hints import Period
from tfsetup.model.plan import Plan, PlannedBuild
from tfsetup.model.request import Request
from tfsetup.packages.indexes import IndexSettings
from tfsetup.packages.resolve import resolve
from tfsetup.packages.uv import Uv, UvResolver

DAYS = {
    "scipy-1.0": "2019-01-01",
    "scipy-2.0": "2022-01-01",
    "late-1.0": "2020-06-01",
    "late-2.0": "2024-01-01",
    "later-1.0": "2024-01-01",
    "numpy-1.0": "2019-01-01",
    "markupsafe-1.0": "2019-01-01",
    "markupsafe-2.0": "2022-01-01",
    "grpcio-1.0": "2019-01-01",
    "grpcio-2.0": "2022-01-01",
}


@pytest.fixture
def versions(tiny, monkeypatch):
    for name, value in tiny.env.items():
        monkeypatch.delenv(name, raising=False) if value is None else monkeypatch.setenv(name, str(value))
    for stem in DAYS:
        offer(tiny, *stem.split("-"))
    tiny.index.dates = {file: DAYS.get(file.partition("-py3")[0], "2025-01-01") for file in tiny.index.wheels}

    def resolved(*lines, **more_pins):
        pins, build = {"tensorflow": "3.1.0", "numpy": "2.0", **more_pins}, PlannedBuild("full", "tensorflow")
        period = Period(datetime.date(2020, 1, 1))
        plan = Plan("cpu", "3.1.0", PYTHON, PLATFORM, build, pins, requirements=lines, period=period)
        resolver = UvResolver(Uv(IndexSettings(tiny.index.url)), tiny.root, ["--python", sys.executable])
        return resolve(plan, Request(), resolver).versions

    return resolved


def test_a_package_that_came_later_gets_more_time_and_the_others_do_not(versions):
    expected = {"scipy": "1.0", "late": "1.0", "later": "1.0", "numpy": "1.0", "tensorflow": "3.1.0"}
    assert versions("scipy", "late", "later") == expected


def test_a_pin_or_a_bound_wins_over_the_day(versions):
    assert versions("scipy==2.0", "numpy>=1.5") == {"scipy": "2.0", "numpy": "2.0", "tensorflow": "3.1.0"}


def test_the_recipes_pins_stay_but_for_those_that_old_packages_break_on(versions):
    got = versions("scipy", grpcio="2.0", markupsafe="2.0")
    assert (got["grpcio"], got["markupsafe"]) == ("2.0", "1.0")


def test_an_index_without_dates_gives_todays_packages(tiny, versions):
    tiny.index.dates = {}
    assert versions("scipy")["scipy"] == "2.0"


def test_one_file_without_a_date_does_not_cost_the_others_their_day(tiny, versions):
    del tiny.index.dates["scipy-2.0-py3-none-any.whl"]
    assert versions("scipy", "late")["scipy"] == "1.0"
