import json

import pytest

from tfsetup.model.errors import BadInput
from tfsetup.model.redact import redact, without_credentials
from tfsetup.request.machines import read_machine
from tfsetup.request.requirements import RequirementList
from tfsetup.request.values import parse_devices, parse_driver, parse_memory_limit, parse_python, parse_release

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        *((parse_release, text, "==2.19.*") for text in ("2.19", "v2.19", "2.19.*", "2.19.x", "==2.19", " TF 2.19 ")),
        *((parse_release, text, "==2.19.1") for text in ("2.19.1", "==2.19.1", "tensorflow==2.19.1")),
        (parse_release, "latest", ""),
        (parse_release, ">= 2.18, <2.21", "<2.21,>=2.18"),
        (parse_release, "<=2.19", "<2.20"),
        (parse_release, ">2.19", ">=2.20"),
        (parse_python, "python3.10", "3.10"),
        (parse_driver, "R550", "550"),
        (parse_devices, "0, 1", ("0", "1")),
        (parse_devices, "ALL", ("all",)),
        (parse_devices, "gpu-8F2C", ("GPU-8f2c",)),
        (parse_memory_limit, "4GiB", "4096MiB"),
        (parse_memory_limit, "1.5 gb", "1536MiB"),
        (parse_memory_limit, "50 %", "50%"),
    ],
)
def test_values_as_people_type_them(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((parse_release, text) for text in ("", "two", "2,19", "2.18 2.19", ">=2.*", "2" * 5000)),
        *((parse_devices, text) for text in ("", "-1", "0,0", "0,00", "0,GPU-1", "0;ls", "0-3", "all,0", "\u0663")),
        *((parse_memory_limit, text) for text in ("4", "0%", "101%", "1MiB", "1,5GiB", "nan%")),
        (parse_driver, "12.4"),
        (parse_python, "/no/such/python"),
    ],
)
def test_unclear_values_are_refused_with_a_remedy(parse, text):
    with pytest.raises(BadInput) as refusal:
        parse(text)
    assert refusal.value.fix


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_machine_file_in_any_encoding(tmp_path, encoding):
    machine = {"os": "Linux", "arch": "AMD64", "note": "é", "gpus": [{"vendor": "NVIDIA", "name": "Tesla T4"}]}
    (tmp_path / "m.json").write_text(json.dumps(machine, indent=2, ensure_ascii=False), encoding, newline="\r\n")
    read = read_machine(tmp_path / "m.json")
    assert (read.platform, read.nvidia_gpus[0].compute_capability) == ("linux-x86_64", "7.5")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not valid JSON"),
        ("[" * 100_000, "not valid JSON"),
        ('{"os": "linux"}', "arch"),
        ('{"os": "linux", "arch": "x86_64", "gpu": []}', "did you mean `gpus`"),
        ('{"os": "linux", "arch": "x86_64", "driver": {"version": 550.54}}', "driver.version"),
        ('{"os": "linux", "arch": "x86_64", "pythons": [3.10]}', "pythons"),
        ('{"schema": 2, "os": "linux", "arch": "x86_64"}', "reads up to 1"),
    ],
    ids=range(7),
)
def test_a_bad_machine_file_names_the_cause(tmp_path, text, cause):
    (tmp_path / "m.json").write_text(text)
    with pytest.raises(BadInput, match=cause):
        read_machine(tmp_path / "m.json")


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_a_requirements_file_in_any_encoding(tmp_path, encoding):
    text = f"# café\n\nnumpy < 2  # why\npandas==2.2 \\\n  --hash=sha256:{'0' * 64}\n-r r.txt\n-c c.txt\n"
    (tmp_path / "r.txt").write_text(text, encoding, newline="\r\n")
    (tmp_path / "c.txt").write_text("scipy<2")
    wanted = RequirementList()
    wanted.add_file(tmp_path / "r.txt")
    assert (wanted.requirements, wanted.constraints) == (["numpy<2", "pandas==2.2"], ["scipy<2"])


@pytest.mark.parametrize(
    "line", ["numpy=1.26", "pip install numpy", "--user", "-f missing", "six --hash=md5:0", "./missing.whl"]
)
def test_a_bad_requirement_names_its_line(tmp_path, line):
    (tmp_path / "r.txt").write_text(f"six\n{line}\n")
    with pytest.raises(BadInput, match="line 2"):
        RequirementList().add_file(tmp_path / "r.txt")


def test_credentials_are_taken_out_of_urls():
    text = "a @ https://me:p@ss@host.example/a.whl?token=abc&x=1 and git+ssh://git@host.example/r@v1"
    assert redact(text) == text.replace("me:p@ss", "****").replace("abc", "****")
    assert without_credentials(text) == text.replace("me:p@ss@", "").replace("abc", "")
