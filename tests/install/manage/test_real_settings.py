"""`tfsetup config`, as real TensorFlow shows it from the bare interpreter on the stand-in's 8 GiB GPUs."""

import re

import pytest
from support.running import python_in, tfsetup

pytestmark = pytest.mark.slow

ENV = {"STANDIN_GPUS": "2", "TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "bfc_allocator=1"}
USE_THE_GPU = """
import tensorflow as tf
gpus = tf.config.list_physical_devices("GPU")
{}
with tf.device("GPU:0"):
    tf.identity(tf.constant([1.0]))
"""
OWN_LIMIT = (
    "for gpu in gpus: tf.config.set_logical_device_configuration(gpu, [tf.config.LogicalDeviceConfiguration(512)])"
)
OWN_GROWTH = "for gpu in gpus: tf.config.experimental.set_memory_growth(gpu, True)"


@pytest.fixture
def observe(gpu_venv):
    def config(*arguments):
        tfsetup("config", "--venv", gpu_venv, "--reset", "all", *arguments, standin=True, env=ENV)

    def with_settings(*arguments, own_calls=""):
        """Each device's limit in MiB, and whether the first allocation took all of it."""
        config(*arguments)
        log = python_in(gpu_venv, USE_THE_GPU.format(own_calls), standin="open", env=ENV).stderr
        limits = [int(size) for size in re.findall(r"Created device \S+ with (\d+) MB", log)]
        size, unit = re.search(r"Extending allocation by ([\d.]+)(\w+) bytes for GPU_0", log).groups()
        return limits, float(size) * {"MiB": 1, "GiB": 1024}[unit] > limits[0] / 2

    yield with_settings
    config()


def test_tensorflows_defaults_stay_unless_asked(observe):
    limits, took_all = observe()
    assert (len(limits), min(limits) > 6000, took_all) == (2, True, True)


def test_the_device_choice_and_growth(observe):
    limits, took_all = observe("--devices", "1", "--memory-growth")
    assert (len(limits), took_all) == (1, False)


def test_a_memory_limit_as_a_size_and_as_a_share(observe):
    assert observe("--memory-limit", "1GiB") == ([1024, 1024], True)
    assert observe("--memory-limit", "50%", "--memory-growth") == ([4096, 4096], False)


def test_a_programs_own_calls_keep_working(observe):
    assert observe("--memory-limit", "1GiB", own_calls=OWN_LIMIT)[0] == [512, 512]
    assert observe("--memory-limit", "1GiB", own_calls=OWN_GROWTH) == ([1024, 1024], False)
