import json

SHOW = "import json, os, tensorflow; print(json.dumps(dict(os.environ)))"
TWO = {"STANDIN_GPUS": "2"}


def config(tiny, *arguments, env=None, **options):
    return tiny.tfsetup(
        "config", "--venv", tiny.venv, "--json", *arguments, standin=True, env=TWO | (env or {}), **options
    ).json


def test_settings_apply_at_once_survive_an_upgrade_and_can_be_reset(tiny):
    tiny.install("--gpu", "--tf", "3.0", standin=True, env=TWO)
    tiny.index.requests.clear()
    assert config(tiny, "--devices", "1", "--memory-growth", "--threads", "3", "--quiet-logs")["changed"]
    assert tiny.index.requests == []
    expected = {"CUDA_VISIBLE_DEVICES": "1", "TF_FORCE_GPU_ALLOW_GROWTH": "true", "TF_NUM_INTRAOP_THREADS": "3"}
    assert json.loads(tiny.python(SHOW)).items() >= expected.items()
    assert tiny.install(standin=True, env=TWO)["changed"] is False
    tiny.install("--upgrade", standin=True, env=TWO)
    assert json.loads(tiny.python(SHOW)).items() >= expected.items()

    config(tiny, "--threads", "4")
    assert json.loads(tiny.python(SHOW))["TF_NUM_INTRAOP_THREADS"] == "4"
    config(tiny, "--reset", "devices", "--no-memory-growth")
    assert json.loads(tiny.python(SHOW)).keys() & expected.keys() == {"TF_NUM_INTRAOP_THREADS"}
    config(tiny, "--reset", "all")
    assert {each["source"] for each in config(tiny)["settings"].values()} == {"default"}


def test_it_says_where_each_value_comes_from(tiny):
    tiny.install("--cpu", "--threads", "2", "--quiet-logs")
    settings = config(tiny, env={"TF_NUM_INTRAOP_THREADS": "9"})["settings"]
    assert {name: (each["value"], each["source"]) for name, each in settings.items()} == {
        "devices": ("-1", "plan"),
        "memory_growth": (None, "default"),
        "memory_limit": (None, "default"),
        "threads": ("9", "environment"),
        "quiet_logs": ("2", "venv"),
    }
    assert config(tiny, "--devices", "0", expect=3)["error"]["code"] == "cpu-venv"


def test_devices_are_chosen_for_the_installed_release_and_not_the_newest(tiny):
    tiny.install("--gpu", "--tf", "3.0", standin=True, env=TWO)
    newest = tiny.recipes / "3.1.0.toml"
    newest.write_text(newest.read_text().replace('">=1,<3"', '">=2,<3"'))  # the venv's NumPy is 1.0
    assert config(tiny, "--devices", "1")["changed"]
    assert tiny.manifest["plan"]["env"]["CUDA_VISIBLE_DEVICES"] == "1"


def test_a_gpu_that_is_absent_or_that_the_stack_cannot_serve_is_refused(tiny):
    tiny.install("--gpu", "--with", "torch", standin=True, env=TWO)
    assert config(tiny, "--devices", "5", expect=3)["error"]["code"] == "no-such-device"
    assert config(tiny, "--devices", "1", env={"STANDIN_CC": "7.0"}, expect=3)["error"]["code"] == "packages-do-not-fit"
    assert "CUDA_VISIBLE_DEVICES" not in tiny.manifest["plan"]["env"]
