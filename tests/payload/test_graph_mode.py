"""The settings in code written for TensorFlow 1, on the stand-in's two GPUs of 8 GiB."""

import re

import pytest
from support.running import python_in, tfsetup

pytestmark = pytest.mark.slow

TWO = {"STANDIN_GPUS": "2"}
VERBOSE = TWO | {"TF_CPP_MIN_LOG_LEVEL": "0"}
GRAPH_MODE = """
import tensorflow.compat.v1 as tf
tf.disable_v2_behavior()
tf.Session(config=tf.ConfigProto(device_count={"GPU": 0}))
"""
WITHOUT_A_LIMIT = """
tf.test.is_gpu_available()
config = tf.ConfigProto(allow_soft_placement=True)
tf.Session(config=config)
assert config == tf.ConfigProto(allow_soft_placement=True)
tf.Session(config=tf.ConfigProto(device_count={"GPU": 1}))
"""
OWN_FRACTION = "tf.Session(config=tf.ConfigProto(gpu_options=tf.GPUOptions(per_process_gpu_memory_fraction=0.25)))"


@pytest.fixture(scope="module")
def log_of(gpu_venv):
    def config(*arguments):
        tfsetup("config", "--venv", gpu_venv, "--reset", "all", *arguments, standin=True, env=TWO)

    config("--memory-limit", "1GiB", "--quiet-logs")
    yield lambda code, env: python_in(gpu_venv, GRAPH_MODE + code, standin="open", env=env).stderr
    config()


def limits_in(log):
    return [int(size) for size in re.findall(r"Created device \S+ with (\d+) MB", log)]


def test_the_memory_limit_reaches_whatever_opens_a_gpu(log_of):
    assert limits_in(log_of(WITHOUT_A_LIMIT, VERBOSE)) == [1024] * 5


def test_a_programs_own_fraction_and_the_users_log_level_win(log_of):
    log = log_of(OWN_FRACTION, VERBOSE)
    assert limits_in(log) == [2048, 2048]
    assert "is deprecated" in log


def test_quiet_logs_hide_the_notes_on_deprecation(log_of):
    assert "is deprecated" not in log_of("", TWO)
