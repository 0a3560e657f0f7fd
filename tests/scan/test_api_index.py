import datetime

import msgspec
import pytest
from scan_tools.api_store import with_api

from tfsetup.recipes.load import load_recipes
from tfsetup.scan.api_index import Api, Module, Stored, apis, missing_names


def api_of(label):
    release, _, keras = label.partition("+")
    return next(api for api in apis() if (api.release, api.keras) == (release, keras or None))


def test_every_recipe_has_an_entry():
    recipes = load_recipes().releases[::-1]
    fix = "run scripts/index_apis.py"
    assert [api.release for api in apis() if api.keras is None] == [recipe.minor for recipe in recipes], fix
    with_tf_keras = [recipe.minor for recipe in recipes if recipe.offers("legacy-keras", "linux-x86_64", "3.11")]
    assert [api.release for api in apis() if api.keras == "2"] == with_tf_keras, fix


def test_days_follow_the_releases():
    days = [api.day for api in apis() if api.keras is None and api.release != "1.15"]
    assert days == sorted(set(days))
    assert api_of("2.0").day == datetime.date(2019, 9, 30)
    assert api_of("1.15+2.1.6").day == datetime.date(2018, 4, 23)


@pytest.mark.parametrize(
    ("name", "has", "lacks"),
    [
        ("tensorflow.Session", "1.15", "2.0"),
        ("tensorflow.contrib.layers.batch_norm", "1.15+2.2.4", "2.22"),
        ("tensorflow.examples.tutorials.mnist.input_data.read_data_sets", "1.15", "2.15"),
        ("tensorflow.compat.v1.layers.dense", "2.15", "2.16"),
        ("tensorflow.estimator.Estimator", "2.15", "2.16"),
        ("tensorflow.keras.layers.Rescaling", "2.6", "2.5"),
        ("tensorflow.keras.optimizers.legacy.Adam", "2.22+2", "2.22"),
        ("tensorflow.python.keras.layers.LSTM", "2.4", "2.15"),
        ("keras.layers.convolutional.Conv2D", "2.12", "2.13"),
        ("keras.layers.Merge", "1.15+2.1.6", "1.15"),
        ("keras.preprocessing.image.ImageDataGenerator", "2.19+2", "2.19"),
        ("keras.ops.matmul", "2.16", "2.16+2"),
    ],
)
def test_a_name_tells_releases_apart(name, has, lacks):
    assert missing_names([name], api_of(has)) == []
    assert missing_names([name], api_of(lacks)) == [name]


def test_only_what_is_known_to_be_absent_is_missing():
    everywhere = ["tensorflow", "tensorflow.compat.v1.Session", "tensorflow.keras.layers.Dense", "keras.models.Model"]
    not_judged = ["numpy.gone", "tensorflow.Variable.gone", "tensorflow.__version__", "tensorflow.core.gone", ""]
    typos = ["tensorflow.functin", "tensorflow.keras.layers.Dens", "keras.gone.below"]
    for api in apis():
        assert missing_names([*everywhere, *not_judged, *typos], api) == typos, api


def test_indexing_a_release_leaves_the_others_as_they_are():
    old, new = (Api(release, datetime.date(2020, 1, 1)) for release in ("2.1", "2.2"))
    stored = with_api(Stored((), {}), old, {"keras": ["both", "stale"], "keras.stale": ["x"]})
    stored = with_api(stored, new, {"keras": ["both", "new"]})
    stored = with_api(stored, old, {"keras": ["both", "old"]})

    assert stored.apis == (old, new)
    assert list(stored.modules) == ["keras"]
    assert msgspec.json.decode(stored.modules["keras"], type=Module) == Module(3, {3: "both", 2: "new", 1: "old"})
