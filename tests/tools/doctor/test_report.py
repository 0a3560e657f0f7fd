import socket

import pytest
from support.running import tfsetup

from tfsetup.tools.doctor.anonymous import anonymise


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/home/carol/env/lib", "/home/<user>/env/lib"),
        (r"C:\Users\Carol Smith\env", r"C:\Users\<user>\env"),
        ("https://carol:hunter2@mirror.corp.example/simple", "https://<host>/simple"),
        ("carol@gpu-box:~$ python", "<user>@<host>:~$ python"),
        ("not running on this host (gpu-box): no", "not running on this host (<host>): no"),
        ("Pool(host='mirror.corp.example', port=443)", "Pool(host='<host>', port=443)"),
        ("to 10.0.3.7:8080 via 192.168.1.9", "to <host>:8080 via <host>"),
        ("HF_TOKEN=hf_abc123 python", "HF_TOKEN=**** python"),
        ("GPU-0a1b2c3d-0000-1111-2222-333344445555", "GPU-<uuid>"),
        ("nvidia-cudnn-cu12==9.10.2.21 @rpath/x.so", "nvidia-cudnn-cu12==9.10.2.21 @rpath/x.so"),
    ],
)
def test_names_from_any_machine(text, expected):
    assert anonymise(text) == expected


@pytest.mark.parametrize("as_json", [[], ["--json"]])
def test_a_report_has_the_facts_and_no_names(sketch, as_json):
    sketch.add_tensorflow(code=f"raise OSError('dave_x on {socket.gethostname()} with https://u:hunter2@a.example/')")
    env = {"USER": "dave_x", "LD_LIBRARY_PATH": "/data/dave_x/lib", "TF_TOKEN": "hunter2"}
    report = sketch.doctor("--report", *as_json, env=env, expect=5).stdout
    for fact in ("### error: import-failed", "tensorflow==2.22.0", "/data/<user>/lib", "<user> on <host> with"):
        assert fact in report
    for secret in ("dave_x", "hunter2", "a.example"):
        assert secret not in report


def test_a_log_cannot_break_out_of_its_fence():
    report = tfsetup("doctor", "--log", "-", "--report", stdin="```` <img src=x> libdevice not found", expect=5).stdout
    assert report.count("\n`````") == 2
