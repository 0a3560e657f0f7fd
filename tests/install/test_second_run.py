import json

from support.running import missing, run
from support.tiny import CUDA_PINS, PYTHON, contents
from support.wheels import make_wheel

from tfsetup.detect.pythons import find_pythons


def add_users_things(tiny):
    source = tiny.root / "checkout"
    (source / "mine").mkdir(parents=True)
    (source / "mine/__init__.py").write_text("VALUE = 'edited'\n")
    (source / "pyproject.toml").write_text(
        '[project]\nname = "mine"\nversion = "1"\n'
        '[build-system]\nrequires = ["uv_build"]\nbuild-backend = "uv_build"\n'
        '[tool.uv.build-backend]\nmodule-root = ""\n'
    )
    tiny.by_hand("install", "friend", "-e", source)
    (tiny.venv / "notes.txt").write_text("stray")
    (tiny.site / "helper.py").write_text("VALUE = 'loose'\n")
    with (tiny.venv / "bin/activate").open("a") as script:
        script.write("export MY_TOKEN=kept\n")


def assert_users_things_work(tiny):
    assert tiny.python("import mine, helper; print(mine.VALUE, helper.VALUE)") == "edited loose"
    assert run(tiny.venv / "bin/friend").stdout == "1.0\n"
    assert (tiny.venv / "notes.txt").read_text() == "stray"
    assert run("sh", "-c", '. "$0"; echo $MY_TOKEN', tiny.venv / "bin/activate").stdout == "kept\n"
    assert tiny.litter() == []


def test_nothing_changed_means_no_network_and_no_write(tiny):
    tiny.install("--gpu", "--devices", "0", "--with", "friend", "--tf", "3.0", "--threads", "2", standin=True)
    before = contents(tiny.venv)
    tiny.index.requests.clear()
    result = tiny.tfsetup("install", "--venv", tiny.venv, "--no-verify", "--json", standin=True).json
    assert result["changed"] is False
    assert (result["plan"]["tensorflow"], result["plan"]["requirements"]) == ("3.0.1", ["friend"])
    assert result["plan"]["env"]["CUDA_VISIBLE_DEVICES"] == "0"
    assert tiny.index.requests == []
    assert contents(tiny.venv) == before


def test_the_users_things_survive_upgrade_downgrade_and_both_switches(tiny):
    tiny.install("--tf", "3.0")
    add_users_things(tiny)
    for arguments, release in (
        (["--upgrade"], "tensorflow-cpu 3.1.0"),
        (["--gpu"], "tensorflow 3.1.0"),
        (["--tf", "3.0.0"], "tensorflow 3.0.0"),
        (["--cpu"], "tensorflow-cpu 3.0.0"),
    ):
        tiny.install(*arguments, standin="--upgrade" not in arguments)
        assert tiny.release() == release
        assert len(list(tiny.site.glob("tensorflow/only_in_*"))) == 1
        assert_users_things_work(tiny)
    assert not tiny.packages().keys() & CUDA_PINS.keys()
    assert not (tiny.site / "nvidia").exists()
    assert not (tiny.venv / "cuda").exists()


def test_a_venv_that_tfsetup_did_not_make_is_adopted_on_the_same_terms(tiny):
    tiny.make_plain_venv()
    tiny.by_hand("install", "tensorflow[and-cuda]==3.0.1", "numpy==1.0")
    add_users_things(tiny)
    assert tiny.install(expect=3)["error"]["code"] == "no-gpu"
    tiny.install("--cpu")
    assert tiny.release() == "tensorflow-cpu 3.0.1"
    assert not tiny.packages().keys() & CUDA_PINS.keys()
    assert_users_things_work(tiny)


def test_a_build_that_may_be_serving_a_gpu_is_replaced_only_when_asked(tiny):
    tiny.make_plain_venv()
    tiny.by_hand("install", "tensorflow-rocm")
    assert tiny.install(expect=3)["error"]["code"] == "other-build"
    tiny.by_hand("uninstall", "tensorflow-rocm")
    tiny.by_hand("install", "tensorflow")
    tiny.install()
    assert tiny.release() == "tensorflow 3.1.0"


def test_another_python_keeps_the_users_things(tiny):
    others = [each for each in find_pythons() if each.version.rsplit(".", 1)[0] in {"3.9", "3.10", "3.12"} - {PYTHON}]
    other = others[0] if others else missing("a second Python")
    tiny.install()
    add_users_things(tiny)
    tiny.install("--python", other.path)
    assert tiny.python("import platform; print(platform.python_version())") == other.version
    assert len(list(tiny.venv.glob("lib/python*"))) == 1
    assert tiny.release() == "tensorflow-cpu 3.1.0"
    assert_users_things_work(tiny)
    assert tiny.install("--python", other.path)["changed"] is False


def test_a_venv_whose_python_has_gone_gets_one_again(tiny):
    tiny.install()
    (tiny.venv / "bin/python").unlink()
    (tiny.venv / "bin/python").symlink_to("/nowhere/python")
    assert tiny.install()["changed"]
    assert tiny.release() == "tensorflow-cpu 3.1.0"


def test_the_release_stays_until_an_upgrade_and_a_range_bounds_that(tiny):
    newest = tiny.recipes / "3.1.0.toml"
    recipe = newest.read_text()
    newest.unlink()
    tiny.install()
    newest.write_text(recipe)
    assert tiny.install()["plan"]["tensorflow"] == "3.0.1"
    tiny.install("--tf", ">=3,<3.1")
    assert tiny.install("--upgrade")["changed"] is False
    assert tiny.install("--tf", "latest")["plan"]["tensorflow"] == "3.1.0"


def test_only_cpu_turns_a_gpu_venv_into_a_cpu_one(tiny):
    tiny.install(standin=True)
    before = contents(tiny.venv)
    assert "only --cpu" in tiny.install(expect=3)["error"]["message"]
    assert contents(tiny.venv) == before


def test_a_new_gpu_or_driver_is_noticed(tiny):
    tiny.install()
    assert tiny.install(standin=True)["plan"]["backend"] == "cuda"
    result = tiny.install(standin=True, env={"STANDIN_DRIVER": "580.95.05"})
    assert result["changed"]
    assert "580.95.05" in result["changes"][0]
    assert tiny.install(standin=True, env={"STANDIN_CC": "5.2"}, expect=3)["error"]["code"] == "gpu-too-old-for-build"


def test_a_changed_package_a_lost_file_and_a_lost_hook_are_noticed(tiny):
    tiny.install()
    before = contents(tiny.site)
    tiny.by_hand("install", "numpy==3.0")
    assert tiny.install()["changes"] == ["numpy 3.0 -> 2.0"]
    for lost in ("tensorflow/__init__.py", "tfsetup.pth"):
        (tiny.site / lost).unlink()
        assert tiny.install()["changed"]
        assert (tiny.site / lost).read_bytes() == before[lost]


def test_a_second_build_is_removed_without_taking_the_firsts_files(tiny):
    tiny.install()
    tiny.by_hand("install", "tensorflow")
    tiny.install()
    assert tiny.release() == "tensorflow-cpu 3.1.0"
    assert "tensorflow" not in tiny.packages()


def test_a_failed_verification_leaves_the_old_venv_as_it_was(tiny):
    tiny.install("--tf", "3.0")
    before = contents(tiny.venv)
    result = tiny.install("--upgrade", verify=True, expect=5)
    assert (result["changed"], result["kept_old_venv"]) == (False, True)
    assert contents(tiny.venv) == before
    assert tiny.litter() == []


def test_a_newer_manifest_is_refused(tiny):
    tiny.install()
    (tiny.venv / "tfsetup/manifest.json").write_text(json.dumps(tiny.manifest | {"format": 4}))
    assert tiny.install(expect=2)["error"]["code"] == "newer-format"


def test_the_summary_owns_up_to_a_long_list_of_changes(tiny):
    names = [f"extra{number:02}" for number in range(15)]
    tiny.index.wheels.update(make_wheel(name, "1.0") for name in names)
    install = [word for word in tiny.install_arguments() if word != "--json"]
    assert "Changed" not in tiny.tfsetup(*install, *(f"--with={name}" for name in names)).stdout
    summary = " ".join(tiny.tfsetup(*install, "--reset-options").stdout.split())
    assert "Changed: remove extra00 1.0;" in summary
    assert "remove extra11 1.0; and 3 more." in summary
