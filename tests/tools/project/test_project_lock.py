"""tfsetup.lock, with the real uv."""

import itertools
import re

import pytest
import tomli
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from packaging.markers import Marker
from support.running import ROOT, run
from support.team import MAC, NEW_PINS, OTHER_PYTHON, WINDOWS, only_for
from support.tiny import CUDA_PINS, PLATFORM, PYTHON
from support.wheels import make_wheel

from tfsetup.model.errors import BadInput
from tfsetup.model.machine import platform_named
from tfsetup.packages.project_lock import Variant, marker_for, read_project_lock
from tfsetup.recipes.load import load_recipes
from tfsetup.tools.project.releases import unserved_gpus

SAMPLE = ROOT / "tests/formats/project-1/tfsetup.lock"


def hashes_in(path):
    return set(re.findall(r"sha256:\w+", path.read_text()))


def test_a_fresh_copy_gets_the_same_files_whatever_has_come_out_since(team, tiny):
    wheel, content = make_wheel("inhouse", "1.0")
    (tiny.project / wheel).write_bytes(content)
    team.write(["plots"], with_=[f"./{wheel}"])
    team.run("lock")
    team.install()
    packages, hashes = tiny.packages(), hashes_in(tiny.venv / "tfsetup/lock.txt")
    assert packages == {"tensorflow-cpu": "3.1.0", "numpy": "2.0", "pip": "1.0", "plots": "1.0", "inhouse": "1.0"}
    assert not re.search(f"127.0.0.1|{tiny.root.name}", team.lock.read_text())

    team.publish("plots", "2.0")
    team.move_to_a_fresh_copy()
    team.lock.write_bytes(b"\xef\xbb\xbf" + team.lock.read_bytes().replace(b"\n", b"\r\n"))
    tiny.index.misbehave("plots-1.0", "alter", times=3)
    assert team.install(expect=4)["error"]["code"] == "hash-mismatch"
    team.install()
    assert (tiny.packages(), hashes_in(tiny.venv / "tfsetup/lock.txt")) == (packages, hashes)
    assert hashes and hashes < hashes_in(team.lock)

    tiny.index.requests.clear()
    assert team.install()["changed"] is False
    assert tiny.index.requests == []
    assert team.run("lock")["changed"] is False
    assert team.run("lock", "--upgrade-package", "plots")["changes"] == ["remove colorama 1.0", "plots 1.0 -> 2.0"]
    assert team.run("status")["drift"] == ["tfsetup.lock has other versions of plots."]
    assert team.install()["changes"] == ["plots 1.0 -> 2.0"]


def test_uv_resolves_the_lock_for_each_platform_and_finds_nothing_missing(team, tiny):
    team.write(["plots"])
    assert team.run("lock")["platforms"].keys() == {PLATFORM, MAC, WINDOWS}
    common = {"numpy==2.0", "pip==1.0", "plots==1.0"}
    expected = {
        "aarch64-apple-darwin": {"tensorflow==3.1.0"},
        "x86_64-pc-windows-msvc": {"tensorflow==3.1.0", "colorama==1.0"},
        "x86_64-manylinux_2_28": {"tensorflow-cpu==3.1.0"},
    }
    tiny.make_plain_venv()
    for platform, own in expected.items():
        said = tiny.by_hand("install", "--dry-run", "--require-hashes", "-r", team.lock, "--python-platform", platform)
        assert set(re.findall(r"\+ (\S+)", said.stderr)) == common | own
    (mac := tiny.root / "mac.json").write_text('{"os": "macos", "arch": "aarch64"}')
    assert team.run("plan", "--machine", mac)["packages"] == {"tensorflow": "3.1.0", "numpy": "2.0", "pip": "1.0"}


@pytest.mark.slow
def test_each_gpu_takes_its_own_stack_from_the_one_lock(team, tiny):
    team.write(["torch==2.0"])
    team.run("lock")
    result = team.install(capability="7.0")
    assert (tiny.stack(), tiny.release()) == (CUDA_PINS, "tensorflow 3.1.0")
    assert "In one process, only one of them" in result["plan"]["warnings"][0]
    assert team.install(capability="7.0")["changed"] is False
    for capability, name in (("10.0", "new"), ("8.6", "tiny")):  # on Ampere, cuDNN follows PyTorch's
        tiny.venv = tiny.root / capability
        plan = team.install(
            "--lock", team.lock, "--recipes", tiny.recipes, "--venv", tiny.venv, cwd=tiny.root, capability=capability
        )["plan"]
        assert (plan["cuda"]["name"], tiny.stack(), tiny.packages()["torch"]) == (name, NEW_PINS, "2.0")


@pytest.mark.slow
def test_a_gpu_that_the_locked_release_cannot_serve_is_told_what_to_change(team):
    team.write(tf="3.0")
    team.run("lock")
    advice = 'Set tf = "3.1" in [tool.tfsetup], and run `tfsetup lock`.'
    plan = team.run("plan", capability="10.0")
    assert plan["backend"] == "cpu" and "cannot use the" in plan["warnings"][0] and advice in plan["warnings"][0]
    assert advice in team.install("--gpu", expect=3, capability="10.0")["error"]["fix"]
    team.write(tf="3.1")
    team.run("lock")
    assert team.run("plan", capability="10.0")["backend"] == "cuda"


def test_a_stale_lock_is_refused_and_a_setting_does_not_make_it_stale(team, tiny):
    team.write(["plots", "friend"])
    team.run("lock")
    team.write(["friend", "plots"], threads=2)
    team.install()
    team.write(["plots", "laggard"])
    for command in (["install"], ["lock", "--check"]):
        error = team.run(*command, expect=2)["error"]
        assert (error["code"], error["fix"]) == ("lock-stale", "Renew it:  tfsetup lock")
        assert "Added: laggard.\nRemoved: friend." in error["message"]
    assert team.run("status")["fix"] == "tfsetup lock && tfsetup install"
    assert team.run("lock")["tensorflow"] == "3.0.1"
    team.install()
    assert tiny.packages().keys() == {"tensorflow", "numpy", "pip", "plots", "laggard"}
    assert team.run("status")["drift"] == []


@pytest.mark.slow
def test_ones_own_packages_go_around_the_lock_and_options_win_over_it(team, tiny):
    team.write(["plots"])
    team.run("lock")
    team.install("--with", "friend")
    assert team.install()["changed"] is False
    assert (tiny.packages()["friend"], tiny.packages()["numpy"]) == ("1.0", "2.0")
    assert "tfsetup.lock has numpy 2.0" in team.install("--with", "numpy<2", expect=3)["error"]["message"]
    assert "tfsetup lock --upgrade" in team.install("--upgrade", expect=2)["error"]["fix"]
    assert any("is not followed, because of --tf" in each for each in team.install("--tf", "3.0")["plan"]["reasons"])
    assert tiny.release() == "tensorflow-cpu 3.0.1"
    team.install()
    assert (tiny.release(), tiny.packages()["friend"]) == ("tensorflow-cpu 3.1.0", "1.0")


@pytest.mark.slow
def test_a_platform_without_wheels_is_left_out_unless_the_project_names_it(team, tiny):
    tiny.index.wheels.update([only_for("manylinux_2_17_x86_64", make_wheel("penguin", "1.0"))])
    team.write(["penguin"], python=PYTHON, target="cpu")
    result = team.run("lock")
    assert (result["platforms"], result["stacks"]) == ({PLATFORM: {"cpu": [PYTHON]}}, [])
    assert [each.split()[0] for each in result["warnings"] if "penguin" in each] == [MAC, WINDOWS]
    (mac := tiny.root / "mac.json").write_text('{"os": "macos", "arch": "aarch64"}')
    assert f"no packages for {MAC}" in team.run("plan", "--machine", mac, expect=3)["error"]["message"]
    assert f"not {OTHER_PYTHON}" in team.run("plan", "--python", OTHER_PYTHON, expect=3)["error"]["message"]
    before = team.lock.read_text()
    team.write(["penguin"], python=PYTHON, platforms=[PLATFORM, MAC])
    assert f"cannot be locked for {MAC}" in team.run("lock", expect=3)["error"]["message"]
    assert team.lock.read_text() == before
    team.write(["penguin; sys_platform == 'linux'"], python=PYTHON, platforms=[PLATFORM, MAC])
    assert team.run("lock")["platforms"].keys() == {PLATFORM, MAC}


@pytest.mark.slow
def test_a_git_branch_stays_on_its_commit_until_it_is_upgraded(team, tiny):
    repository = tiny.root / "tool"
    repository.mkdir()
    run("git", "init", "--quiet", cwd=repository)

    def release(version):
        wheel, content = make_wheel("tool", version)
        (repository / wheel).write_bytes(content)
        body = f"__import__('shutil').copy({wheel!r}, folder); return {wheel!r}"
        (repository / "backend.py").write_text(f"def build_wheel(folder, *_, **__): {body}")
        (repository / "pyproject.toml").write_text(
            '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
        )
        run("git", "add", ".", cwd=repository)
        run("git", "-c", "user.name=a", "-c", "user.email=a@example.com", "commit", "-m", version, cwd=repository)

    release("1.0")
    team.write([f"tool @ git+{repository.as_uri()}"], python=PYTHON, platforms=[PLATFORM], target="cpu")
    team.run("lock")
    release("2.0")
    assert team.run("lock")["changed"] is False
    team.install()
    assert tiny.packages()["tool"] == "1.0"
    team.run("lock", "--upgrade-package", "tool")
    team.install()
    assert tiny.packages()["tool"] == "2.0"


def test_an_open_release_is_one_that_serves_every_gpu(team, tiny):
    old, new = (tiny.recipes / name for name in ("3.0.1.toml", "3.1.0.toml"))
    old_recipe, new_recipe = (tomli.loads(path.read_text()) for path in (old, new))
    old.write_text(tomli_w.dumps(old_recipe | {"cuda": new_recipe["cuda"]}))
    new.write_text(tomli_w.dumps(new_recipe | {"cuda": old_recipe["cuda"]}))
    team.write(python=PYTHON, platforms=[PLATFORM])
    result = team.run("lock")
    assert result["tensorflow"] == "3.0.1"
    assert result["rejected"] == [{"tensorflow": "3.1.0", "reason": "cannot use these GPUs: B100, B200"}]
    recipes = load_recipes([tiny.recipes])
    recipes = replace(recipes, releases=recipes.releases[:2])  # the real releases serve many more
    assert unserved_gpus("3.1.0", recipes).startswith("TensorFlow 3.1 cannot use these GPUs: B100, B200. 3.0 can")
    assert unserved_gpus("3.0.1", recipes) is None


def test_the_sample_of_format_1_opens():
    lock = read_project_lock(SAMPLE)
    windows = {entry.name for entry in lock.entries_for(Variant(WINDOWS, "3.11", "cpu"))}
    linux = {entry.name for entry in lock.entries_for(Variant("linux-x86_64", "3.11", "cpu"))}
    assert (windows - linux, linux - windows) == ({"tensorflow", "colorama"}, {"tensorflow-cpu"})
    assert {stack.header.name: stack.versions for stack in lock.stacks} == {"tiny": CUDA_PINS, "new": NEW_PINS}


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda text: text.replace('"format":1', '"format":3'), "reads up to 2"),
        (lambda text: text[: text.index("# tfsetup-stack")], "was written with"),
        (lambda text: text.replace("\npip==", "\n<<<<<<< HEAD\npip=="), "merge conflict"),
        (lambda text: text.replace("sys_platform ==", "platform ~"), "not a pinned package"),
        (lambda text: re.sub(r" \\\n\s+--hash\S+", "", text), "no hash"),
        (lambda text: text.replace("\npip==1.0", "\n--index-url http://127.0.0.1/"), "not a pinned package"),
        (lambda text: "", "not a project's lock"),
    ],
)
def test_a_damaged_lock_is_named(tmp_path, damage, said):
    (path := tmp_path / "tfsetup.lock").write_text(damage(SAMPLE.read_text()))
    with pytest.raises(BadInput, match=said):
        read_project_lock(path)


_VARIANTS = [
    Variant(platform, python, backend)
    for (platform, backend), python in itertools.product(
        [("linux-x86_64", "cpu"), ("linux-x86_64", "cuda"), ("linux-aarch64", "cpu"), (MAC, "cpu"), (MAC, "metal")],
        ["3.9", "3.10", "3.11"],
    )
]


@settings(max_examples=40)
@given(st.frozensets(st.sampled_from(_VARIANTS), min_size=1))
def test_a_marker_holds_for_exactly_its_variants(chosen):
    marker = marker_for(chosen, frozenset(_VARIANTS))

    def holds(variant):
        extra = variant.backend.replace("cpu", "")
        values = platform_named(variant.platform).markers | {"python_version": variant.python, "extra": extra}
        return not marker or Marker(marker).evaluate(values)

    assert set(filter(holds, _VARIANTS)) == chosen
