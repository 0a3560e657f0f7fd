"""What is read from uv's errors. They come from the installed uv, so a new wording fails here first."""

import sys

import pytest
from support.tiny import PYTHON
from support.wheels import make_sdist, make_wheel

from tfsetup.packages.indexes import IndexSettings
from tfsetup.packages.uv import Uv, UvResolver
from tfsetup.packages.uv_failures import UvFailure
from tfsetup.system.process import Finished

# Shortened from uv 0.13's answer for spleeter beside TensorFlow 2.22.
LONG_EXPLANATION = """error: No solution found when resolving dependencies
  cause: Because spleeter==2.3.2 depends on protobuf>=3.19.4,<4.0.0 and librosa, we can conclude that all of:
             protobuf<3.19.4
             protobuf>=4.0.0
         , spleeter<=2.4.0 are incompatible.
         And because only the following versions of llvmlite are available:
             llvmlite<=0.38.1
         and you require httpx[http2] and tensorflow==2.22.1, we can conclude that your requirements are unsatisfiable.

hint: Wheels are required for `pandas` because building from source is disabled for `pandas`
"""


@pytest.fixture
def fail(tiny):
    settings = IndexSettings(uv_environment={"UV_DEFAULT_INDEX": tiny.index.url, "UV_NO_CONFIG": "1"})
    resolver = UvResolver(Uv(settings, tiny.env["UV_CACHE_DIR"]), tiny.root, ["--python", sys.executable])

    def failure_for(*requirements, options=()):
        failure = resolver.compile(requirements, options)
        assert failure.has_no_solution
        return failure

    return failure_for


def test_only_packages_are_taken_from_an_explanation():
    failure = UvFailure(Finished(1, "", LONG_EXPLANATION))
    assert failure.packages == {"spleeter", "protobuf", "librosa", "llvmlite", "httpx", "tensorflow"}


def test_a_conflict_names_its_packages_and_holds_on_every_python(fail):
    failure = fail("pandas", "friend", "numpy>=2")
    assert (failure.packages, failure.depends_on_python) == ({"pandas", "numpy"}, False)


def test_what_the_index_lacks(fail):
    unknown, missing = fail("nothing"), fail("numpy==7.0")
    assert (unknown.unknown_packages, unknown.is_index_lacking_package) == (["nothing"], True)
    assert (missing.lacks("numpy", "7.0"), missing.lacks("numpy", "7"), missing.unknown_packages) == (True, False, [])


def test_what_depends_on_the_python(tiny, fail):
    other = "cp39" if PYTHON == "3.10" else "cp310"
    native = make_wheel("native", "1.0", tag=f"{other}-{other}-manylinux2014_x86_64")
    tiny.index.wheels.update([native, make_sdist("plain", "1.0")])
    assert fail("native").depends_on_python
    source_only = fail("plain", options=["--only-binary=plain"])
    assert (source_only.packages_needing_wheels, source_only.lacks_wheels) == (["plain"], True)
