"""What else a log says chooses among the causes, fills in the fix, and points to an unknown error."""

import io

import pytest
from support.running import tfsetup

from tfsetup.tools.doctor.logs import explain_stream

AUTOTUNER = "NotFoundError: Autotuner could not find any supported configs for HLO: %cudnn-conv-bias-activation"
NO_DRIVER = "E cuda_platform.cc:51] failed call to cuInit: UNKNOWN ERROR (303)"


def explain(*lines):
    return explain_stream(io.BytesIO("\n".join(lines).encode()))


def verdicts(*lines):
    return [(found.code, found.severity) for found in explain(*lines).findings]


@pytest.mark.parametrize(
    ("clue", "expected"),
    [
        ("", ["cudnn-too-old-to-train", "cudnn-too-new-for-old-gpu", "gpu-memory-already-taken"]),
        ("name: Tesla T4, compute capability: 7.5", ["cudnn-too-old-to-train", "gpu-memory-already-taken"]),
        ("| 0  NVIDIA GeForce GTX 1080 Ti |", ["cudnn-too-new-for-old-gpu", "gpu-memory-already-taken"]),
        ("tensorflow==2.17.1 on an NVIDIA A100", ["gpu-memory-already-taken"]),
    ],
)
def test_the_gpu_and_the_release_rule_causes_out(clue, expected):
    assert [code for code, _ in verdicts(clue, AUTOTUNER)] == expected


def test_a_fact_on_which_the_log_disagrees_is_not_used():
    assert explain("tensorflow==2.19.1", "compute capability: 8.6").facts == {"release": "2.19", "capability": "8.6"}
    assert explain("tensorflow==2.19.1", "TensorFlow version: 2.15.0", "Tesla T4", "Tesla V100").facts == {}


@pytest.mark.parametrize("clue", [r"C:\Users\a\env\Lib\site-packages", "tensorflow==2.21.0", "tensorflow==2.12.1"])
def test_the_cuda_extra_is_not_offered_where_it_does_not_help(clue):
    (found,) = explain(clue, "Cannot dlopen some GPU libraries.").findings
    assert [command.arguments for command in found.commands] == [("doctor", "--fix")]


def test_the_lack_of_a_gpu_is_not_blamed_for_another_error():
    assert verdicts(NO_DRIVER) == [("libcuda-missing", "error")]
    assert verdicts(NO_DRIVER, "RuntimeError: no GPU was found") == [("libcuda-missing", "error")]
    known = verdicts(NO_DRIVER, "ModuleNotFoundError: No module named 'tf_keras'")
    assert known == [("keras-3-needs-tf-keras", "error"), ("libcuda-missing", "warning")]
    unknown = explain(NO_DRIVER, "KeyError: 'label'")
    assert ([found.severity for found in unknown.findings], unknown.suspect) == (["warning"], "KeyError: 'label'")


@pytest.mark.parametrize(
    ("lines", "suspect"),
    [
        (["Traceback (most recent call last):", "OSError: first", "pkg.OddError: last", "done"], "pkg.OddError: last"),
        (["ImportError: the real one", "ImportError: Traceback (most recent call last):"], "ImportError: the real one"),
        (["\x1b[31mERROR: odd\x1b[0m", "E0000 00:00:1.0 1 a.cc:1] Unable to register cuFFT factory"], "ERROR: odd"),
        (["#8 1.25 Segmentation fault (core dumped)"], "Segmentation fault (core dumped)"),
        (["Epoch 1/2", "mean_squared_error: 0.1"], None),
    ],
)
def test_the_line_that_looks_like_the_cause(lines, suspect):
    assert explain(*lines).suspect == suspect


def test_an_unknown_error_is_pointed_to_without_its_credentials():
    log = "tensorflow==2.19.1\nOddError: cannot reach https://me:secret@files.example/a\n"
    shown = tfsetup("doctor", "--log", "-", stdin=log).stdout
    assert "release 2.19" in shown and "OddError: cannot reach" in shown and "secret" not in shown
    assert shown.rstrip().endswith("tfsetup doctor")


def test_only_a_plain_name_from_the_log_reaches_a_command():
    (found,) = explain("ImportError: /tmp/$(reboot): cannot allocate memory in static TLS block").findings
    assert "reboot" not in found.fix
