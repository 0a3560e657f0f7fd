import json
import os
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from support.provisioning import script_in, scripted_tfsetup, settings_of
from support.running import AWKWARD_NAME, ROOT, require, run, tfsetup

from tfsetup.model.errors import BadInput
from tfsetup.packages.lock import read_lock
from tfsetup.tools.provision.script import Provisioning, ansible, cloud_init, render_script, shell
from tfsetup.tools.provision.source import Carried, Location, parse_source

URL = "https://example.org/tfsetup.git@v1"
TRICKY = ["'", '"', "\\", "$(id)", "`id`", "{{ 1 }}", "{% raw %}", "%n", " #", "@@script@@", "TFSETUP_SCRIPT", "😀"]
texts = st.lists(st.sampled_from(TRICKY) | st.text(max_size=5).filter(str.isprintable), max_size=6).map("".join)


def order_for(venv="/opt/venv", arguments=()):
    return Provisioning("ml", venv, Location(f"git+{URL}", is_url=True), tuple(arguments), "optional")


@settings(max_examples=40)
@given(texts, st.lists(texts, max_size=3))
def test_a_users_text_stays_text_in_every_format(name, arguments):
    order = order_for(f"/srv/a{name.replace(':', '')}", arguments)
    script = render_script(order) + "\n"
    assert settings_of(script) == [order.venv, *arguments]
    assert script_in("shell", shell(order)) == script
    assert script_in("ansible", ansible(order)) == script
    user_data = cloud_init(order)
    assert script_in("cloud-init", user_data) == script and user_data.isascii()


@pytest.mark.thorough
def test_the_shell_script_and_the_script_inside_it_pass_shellcheck(tmp_path):
    tfsetup("provision", "--gpu", "--venv", "/srv/it's here", "--with", "numpy<3", "-o", tmp_path / "outer.sh")
    (tmp_path / "inner.sh").write_text(script_in("shell", (tmp_path / "outer.sh").read_text()))
    run(require("shellcheck"), tmp_path / "outer.sh", tmp_path / "inner.sh")
    assert os.access(tmp_path / "outer.sh", os.X_OK)


def test_options_and_files_travel_and_mean_the_same_there(tmp_path):
    (tmp_path / "requirements.txt").write_text("pandas>=2\n-c limits.txt\n", "utf-16")
    (tmp_path / "limits.txt").write_text("scipy<9\n")
    (tmp_path / AWKWARD_NAME).mkdir()
    recipe = (ROOT / "recipes" / "tensorflow-2.19.toml").read_text()
    (tmp_path / AWKWARD_NAME / f"{AWKWARD_NAME}.toml").write_text(recipe.replace('"2.19.', '"2.99.'))
    options = ["--assume-gpu", "RTX 4090", "--threads", "3", "--no-memory-growth", "--with", "rich[jupyter]"]
    options += ["-r", tmp_path / "requirements.txt", "--recipes", tmp_path / AWKWARD_NAME]
    script = script_in("shell", tfsetup("provision", *options).stdout)
    _, *arguments = settings_of(script, tmp_path / "target")
    assert "--tf=2.99.1" in arguments
    assert (tmp_path / "target" / "constraints.txt").read_text() == "scipy<9\n"
    assert tfsetup("plan", "--json", *arguments).json == tfsetup("plan", "--json", "--tf=2.99.1", *options).json


@pytest.mark.parametrize(
    ("options", "release"),
    [([], None), (["--gpu", "--tf", ">=2.18,<2.20"], "2.19.1"), (["--assume-gpu", "M60"], "2.16.2")],
)
@pytest.mark.sampled
def test_a_fleet_is_held_to_one_release_only_on_request(options, release):
    result = tfsetup("provision", "--source", URL, "--json", *options).json
    pins = [word for word in settings_of(result["content"]) if word.startswith("--tf")]
    assert (result["tensorflow"], pins) == (release, [f"--tf={release}"] if release else [])


def test_a_lock_travels_and_decides_about_the_driver(tmp_path):
    purpose = {"format": 1, "backend": "cuda", "tensorflow": "2.19.1", "python": "3.11", "platform": "linux-x86_64"}
    (tmp_path / "lock.txt").write_text(f"# tfsetup-lock: {json.dumps(purpose)}\nsix==1.17.0 --hash=sha256:{'0' * 64}\n")
    script = tfsetup("provision", "--source", URL, "--lock", tmp_path / "lock.txt").stdout
    assert settings_of(script, tmp_path / "target")[1:] == [f"--lock={tmp_path}/target/lock.txt"]
    assert read_lock(tmp_path / "target" / "lock.txt").text == read_lock(tmp_path / "lock.txt").text
    assert "\ndriver=required\n" in script


def test_cloud_init_fits_into_user_data_or_says_so():
    def with_packages(count):
        return order_for(arguments=[f"--with=package-{os.urandom(8).hex()}" for _ in range(count)])

    for count, encoding in ((0, "text/plain"), (400, "gz+b64")):
        text = cloud_init(with_packages(count))
        assert len(text.encode()) <= 16384 and yaml.safe_load(text)["write_files"][0]["encoding"] == encoding
    with pytest.raises(BadInput, match="AWS allows 16,384"):
        cloud_init(with_packages(2000))


@pytest.mark.parametrize(
    ("given_text", "for_pip"),
    [
        ("https://example.org/team/tfsetup", "git+https://example.org/team/tfsetup"),
        ("git+https://example.org/tfsetup.git@v1", "git+https://example.org/tfsetup.git@v1"),
        ("git@example.org:team/tfsetup.git", "git+ssh://git@example.org/team/tfsetup.git"),
        (
            "https://example.org/tfsetup-1-py3-none-any.whl?a=b",
            "https://example.org/tfsetup-1-py3-none-any.whl?a=b",
        ),
        ("/on/the/target/tfsetup-1-py3-none-any.whl", "/on/the/target/tfsetup-1-py3-none-any.whl"),
    ],
)
def test_sources_become_direct_references(given_text, for_pip):
    assert parse_source(given_text).text == for_pip


def test_a_wheel_on_this_machine_travels(tmp_path):
    wheel = scripted_tfsetup(tmp_path)
    assert parse_source(str(wheel)) == Carried(wheel.name, wheel.read_bytes())


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (["--source", "tfsetup"], "bad-source"),
        (["--source", "dist/tfsetup-9-py3-none-any.whl"], "bad-source"),
        (["--format", "cloud-init"], "source-needed"),
        (["--format", "dockerfile"], "gpu-needed"),
        (["--format", "dockerfile", "--cpu", "--base-image", "a\nRUN id"], "bad-image"),
        (["--user", "a b"], "bad-user"),
        (["--venv", "/a\nTFSETUP_SCRIPT"], "bad-text"),
        (["--venv", "/opt/tfsetup/env"], "bad-venv-path"),
        (["--with", "."], "local-requirement"),
        (["--source", "https://me:secret@example.org/tfsetup.git"], "usage"),
    ],
)
@pytest.mark.sampled
def test_bad_input_is_refused(options, code):
    assert tfsetup("provision", "--json", *options, expect=2).json["error"]["code"] == code


def test_credentials_reach_a_private_file_and_no_message(tmp_path, tiny):
    index = tiny.index.url.replace("://", "://me:secret@")
    result = tfsetup("provision", "--index-url", index, "-o", tmp_path / "p.sh")
    assert "me:secret@" in (tmp_path / "p.sh").read_text() and (tmp_path / "p.sh").stat().st_mode & 0o077 == 0
    assert "holds credentials" in result.stderr and "secret@" not in result.stdout + result.stderr


@pytest.mark.thorough
def test_the_travelling_wheel_works_and_can_travel_again(tmp_path):
    first = parse_source(None)
    (tmp_path / first.name).write_bytes(first.wheel)
    install = [sys.executable, "-m", "uv", "pip", "install", "--no-deps", "--offline", "--no-cache", "--target"]
    run(*install, tmp_path / "site", "--python", sys.executable, tmp_path / first.name)
    installed = {"PYTHONPATH": tmp_path / "site"}
    code = (
        "import sys, tfsetup.tools.bundle.own_wheel as w; open(sys.argv[1], 'wb').write(w.build_own_wheel()); print(w)"
    )
    where = run(sys.executable, "-c", code, tmp_path / "second.whl", env=installed).stdout
    assert str(tmp_path) in where
    assert (tmp_path / "second.whl").read_bytes() == first.wheel
    assert tfsetup("provision", "--tf", "2.19", "--json", env=installed).json["tensorflow"] == "2.19.1"
