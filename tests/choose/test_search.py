"""Choosing the release and the Python by what the user's requirements resolve with."""

import json
import os
import sys
from pathlib import Path

import pytest
from support.forked import forked, install
from support.recipe_edits import add_to_recipe
from support.running import require_python
from support.tiny import PYTHON, contents
from support.wheels import make_sdist, make_wheel

LINUX = "manylinux2014_x86_64"


def offer(tiny, *files, date=None):
    tiny.index.wheels.update(files)
    tiny.index.dates |= {name: date for name, _ in files if date}


def planned(tiny, *arguments, **options):
    return install(tiny, "--dry-run", *arguments, **options).json["plan"]


def limit(package, versions):
    return {"package": package, "versions": versions, "reason": "it was built for another", "evidence": "run"}


@pytest.fixture
def other_python(tiny):
    minor = "3.9" if PYTHON == "3.10" else "3.10"
    tiny.env["UV_PYTHON_SEARCH_PATH"] = os.pathsep.join(
        str(Path(p).parent) for p in (sys.executable, require_python(minor))
    )
    return minor


def test_an_older_release_is_taken_and_explained_as_the_dry_run_said(tiny):
    predicted = planned(tiny, "laggard")
    plan = install(tiny, "laggard").json["plan"]
    assert plan["packages"] == predicted["packages"]
    assert tiny.release() == "tensorflow 3.0.1"
    assert plan["rejected"] == [{"tensorflow": "3.1.0", "reason": "does not go with laggard"}]
    tiny.index.requests.clear()
    assert install(tiny, "laggard").json["changed"] is False
    assert tiny.index.requests == []


def test_plan_stays_offline_and_says_that_its_answer_may_change(tiny):
    plan = forked(tiny, "plan", "laggard", "--recipes", tiny.recipes, "--json").json
    assert (plan["tensorflow"], tiny.index.requests) == ("3.1.0", [])
    assert any("install --dry-run" in reason for reason in plan["reasons"])


def test_a_python_that_cannot_be_had_is_refused_before_the_index_is_asked(tiny):
    error = install(tiny, "--python", "3.9" if PYTHON == "3.10" else "3.10", expect=3).json["error"]
    assert (error["code"], tiny.index.requests) == ("no-python", [])


def test_a_venv_keeps_its_release_until_it_is_told_otherwise(tiny):
    install(tiny)
    before = contents(tiny.venv)
    assert "--tf 3.0" in install(tiny, "laggard", expect=3).json["error"]["fix"]
    assert contents(tiny.venv) == before
    assert install(tiny, "laggard", "--upgrade").json["plan"]["tensorflow"] == "3.0.1"


def test_a_python_with_a_wheel_comes_before_compiling(tiny, other_python):
    tag = "cp{0}-cp{0}-{1}".format(other_python.replace(".", ""), LINUX)
    offer(tiny, make_wheel("native", "1.0", tag=tag), make_sdist("native", "1.0"))
    plan = planned(tiny, "native==1.0")
    assert (plan["tensorflow"], plan["python"]) == ("3.1.0", other_python)
    assert f"Not Python {PYTHON}: it does not go with native==1.0." in plan["reasons"]
    compiled = install(tiny, "native==1.0", "--python", PYTHON).json["plan"]
    assert "Built from source, for lack of a wheel: native." in compiled["reasons"]
    assert tiny.packages()["native"] == "1.0"


@pytest.mark.parametrize(
    ("older", "date", "release"),
    [("1.0.dev2", "2026-01-01", "3.0.1"), ("1.0", "2020-01-01", "3.0.1"), ("1.0", "2026-01-01", "3.1.0")],
)
def test_a_pre_release_or_a_years_old_version_is_not_the_price_of_the_newest_release(tiny, older, date, release):
    offer(tiny, make_wheel("garden", older), date=date)
    offer(tiny, make_wheel("garden", "5.0", requires=["tensorflow<3.1"]), date="2026-06-01")
    plan = planned(tiny, "garden>=0.dev0")
    assert plan["tensorflow"] == release
    assert f"Your requirements got: garden {'5.0' if release == '3.0.1' else older}." in plan["reasons"]


@pytest.mark.parametrize("dates", [("2020-01-01", "2026-06-01"), (None, None)], ids=["by date", "by version"])
def test_a_release_that_only_old_versions_go_with_is_not_resolved(tiny, dates):
    offer(tiny, make_wheel("garden", "1.0"), date=dates[0])
    offer(tiny, make_wheel("garden", "5.0", requires=["tensorflow<3.1"]), date=dates[1])
    done = install(tiny, "--dry-run", "garden")
    assert done.json["plan"]["rejected"] == [{"tensorflow": "3.1.0", "reason": "does not go with garden>1.0"}]
    assert done.stderr.count("Resolving") == 1


def test_a_release_that_the_user_fixed_holds_a_package_back_with_a_warning(tiny):
    offer(tiny, make_wheel("garden", "1.0"), make_wheel("garden", "5.0", requires=["tensorflow<3.1"]))
    assert planned(tiny, "garden", "--tf", "3.1")["warnings"] == [
        "TensorFlow 3.1.0 holds garden back at 1.0 (from 5.0)."
    ]


def test_the_gpu_is_never_traded_for_the_cpu(tiny):
    path = tiny.recipes / "3.0.1.toml"
    path.write_text(path.read_text().partition("[cuda]")[0])
    gpu = {"vendor": "nvidia", "name": "RTX 3090", "compute_capability": "8.6"}
    machine = forked(tiny, "detect", "--json").json | {"gpus": [gpu], "driver": {"version": "570.86"}}
    (tiny.root / "gpu.json").write_text(json.dumps(machine))
    error = install(tiny, "laggard", "--machine", "gpu.json", "--dry-run", expect=3).json["error"]
    assert "You require laggard." in error["message"]
    assert "--cpu" in error["fix"]
    assert planned(tiny, "laggard", "--machine", "gpu.json", "--cpu")["tensorflow"] == "3.0.1"


def test_requirements_that_clash_among_themselves_end_the_search_at_once(tiny):
    done = install(tiny, "pandas", "numpy>=2", expect=3)
    assert done.json["error"]["message"].startswith("your packages cannot be installed together")
    assert done.stderr.count("Resolving") == 1


def test_an_add_ons_limit_chooses_the_release_and_gives_way_only_when_none_is_left(tiny):
    add_to_recipe(tiny, "3.1.0", limits=[limit("friend", "<0")])
    offer(tiny, make_wheel("brings-friend", "1.0", requires=["friend"]))
    for name in ("friend", "brings-friend"):
        assert planned(tiny, name)["tensorflow"] == "3.0.1"
        plan = planned(tiny, name, "tensorflow>=3.1")
        assert [each["package"] for each in plan["waived_limits"]] == ["friend"]
        assert "it was built for another" in plan["warnings"][0]
    install(tiny, "brings-friend", "tensorflow>=3.1")
    assert install(tiny).json["changed"] is False
    lock = tiny.venv / "tfsetup/lock.txt"
    assert install(tiny, "--lock", lock, "--venv", tiny.root / "copy").json["plan"]["waived_limits"]


def test_what_an_add_on_needs_comes_with_it_and_only_then(tiny):
    add_on = {"package": "friend", "reason": "it says so", "evidence": "run", "legacy_keras": True}
    add_to_recipe(tiny, "3.1.0", add_ons=[add_on | {"needs": {"numpy": "<2", "helper": ""}}])
    offer(tiny, make_wheel("brings-friend", "1.0", requires=["friend"]), make_wheel("helper", "1.0"))
    assert planned(tiny)["packages"]["numpy"] == "2.0"
    plan = install(tiny, "brings-friend").json["plan"]
    assert (tiny.packages()["numpy"], tiny.packages()["helper"]) == ("1.5", "1.0")
    assert plan["warnings"] == ["friend may need --legacy-keras: it says so."]
    assert install(tiny).json["changed"] is False


def test_a_new_venv_gets_tensorboard_unless_told_not_to(tiny):
    add_to_recipe(tiny, "3.1.0", pins=[{"feature": "tensorboard", "packages": {"tensorboard": "1.0"}}])
    offer(tiny, make_wheel("tensorboard", "1.0"))
    assert "tensorboard" in planned(tiny)["packages"]
    install(tiny, "--no-tensorboard")
    install(tiny, "friend")
    assert "tensorboard" not in tiny.packages()


@pytest.mark.parametrize(
    ("asked", "name", "version"), [("3.2", "tensorflow", "3.2.1"), ("nightly", "tf-nightly", "3.3.0.dev20270101")]
)
@pytest.mark.sampled
def test_a_release_without_a_recipe_takes_its_stack_from_its_own_wheel(tiny, asked, name, version):
    stack = ["nvidia-cudnn-cu12>=9.0", "nvidia-cuda-nvcc-cu12", "nvidia-cuda-runtime-cu12"]
    requires = ["numpy>=3", *(f"{each}; extra == 'and-cuda'" for each in stack)]
    offer(tiny, make_wheel(name, version, {"tensorflow/__init__.py": "pass"}, requires, extras=["and-cuda"]))
    arguments = ("--tf", asked, "--assume-gpu", "V100")
    assert "--allow-unsupported" in install(tiny, *arguments, expect=3).json["error"]["fix"]
    plan = install(tiny, *arguments, "--allow-unsupported").json["plan"]
    assert (plan["tensorflow"], plan["qualified"]) == (version, False)
    assert (tiny.packages()[name], tiny.packages()["numpy"]) == (version, "3.0")
    assert tiny.stack()["nvidia-cudnn-cu12"] == "9.1"  # the nearest recipe keeps 9.5 from this GPU
    assert install(tiny).json["changed"] is False
    install(tiny, "friend")
    assert tiny.packages()[name] == version
    copy = install(tiny, "--lock", tiny.venv / "tfsetup/lock.txt", "--venv", tiny.root / "copy", *arguments[2:])
    assert copy.json["plan"]["tensorflow"] == version


def test_a_newer_patch_of_a_known_release_just_installs(tiny):
    offer(tiny, make_wheel("tensorflow", "3.1.4", {"tensorflow/__init__.py": "pass"}))
    assert planned(tiny, "tensorflow==3.1.4")["packages"]["tensorflow"] == "3.1.4"


def test_an_upgrade_stops_at_the_release_that_a_package_installed_by_hand_allows(tiny):
    install(tiny, "--tf", "3.0", "tensorflow-text")
    tiny.by_hand("install", "laggard")
    plan = planned(tiny, "--upgrade", "--without", "tensorflow-text")
    assert plan["rejected"] == [{"tensorflow": "3.1.0", "reason": "does not go with laggard 1.0"}]


def test_what_only_some_versions_of_a_package_need_binds_only_beside_those(tiny):
    offer(tiny, make_wheel("keras", "3.15"), make_wheel("keras", "3.16"))
    need = {"package": "numpy", "versions": "<2", "needs": {"keras": "<3.16"}, "reason": "why", "evidence": "run"}
    add_to_recipe(tiny, "3.1.0", pins=[{"packages": {"keras": "3.16"}}], add_ons=[need])
    install(tiny, "friend")
    assert tiny.packages()["keras"] == "3.16"
    install(tiny, "pandas")
    assert (tiny.packages()["numpy"], tiny.packages()["keras"]) == ("1.5", "3.15")
    assert not install(tiny).json["changed"]
