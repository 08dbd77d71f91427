"""GPUs, as a stand-in for nvidia-smi reports them."""

import sys

import pytest

from monitor.runner import programs
from monitor.runner.gpus import Gpus
from tests.support.daemon import eventually
from tests.support.sampled_job import SampledJob

NVIDIA_SMI = """
case "$*" in
  '--query-gpu=index,uuid,utilization.gpu,memory.used,name --format=csv,noheader,nounits')
    echo '0, GPU-0a1b2c3d-1111, 97, 2048, NVIDIA A100'
    echo '1, GPU-9f8e7d6c-2222, 0, 3, NVIDIA A100'
    echo 'Unable to determine the device handle for GPU 0000:3B:00.0: Unknown Error'
    echo '10, GPU-55555555-3333, [N/A], [Not Supported], Tesla, old' ;;
  '--query-compute-apps=pid,gpu_uuid --format=csv,noheader,nounits')
    printf '41, GPU-0a1b2c3d-1111\\n42, GPU-9f8e7d6c-2222\\n' ;;
esac
"""


@pytest.fixture
def node(folder, monkeypatch):
    monkeypatch.setattr(programs, "_DEADLINE_SECONDS", 60)
    node = SampledJob(folder, sys.executable)
    node.add_program("nvidia-smi", NVIDIA_SMI)
    return node


@pytest.mark.parametrize(
    ("visible", "indexes"),
    [
        ("1", [1]),
        ("10,0", [0, 10]),
        ("GPU-9f8e7d6c", [1]),
        ("GPU-0a1b2c3d-1111, GPU-55555555-3333", [0, 10]),
        ("0,-1,1", [0]),
        ("", []),
        ("NoDevFiles", []),
        ("10000", []),
    ],
)
def test_only_the_gpus_that_the_job_was_given_are_listed(node, visible, indexes):
    assert [gpu["index"] for gpu in Gpus(node.env | {"CUDA_VISIBLE_DEVICES": visible}).read({42})] == indexes


def test_a_job_that_was_given_no_list_has_the_gpus_that_it_opened(node):
    gpus = Gpus({"PATH": node.env["PATH"]})
    assert [gpu["index"] for gpu in gpus.read({7, 42})] == [1]
    assert gpus.read({7}) == []


def test_a_node_without_nvidia_smi_has_no_gpus(folder):
    assert Gpus({"PATH": str(folder), "CUDA_VISIBLE_DEVICES": "0"}).read({7}) == []


def test_an_nvidia_smi_that_hangs_gives_no_gpus(node, monkeypatch):
    monkeypatch.setattr(programs, "_DEADLINE_SECONDS", 0.05)
    node.add_program("nvidia-smi", "exec sleep 600")
    assert Gpus(node.env | {"CUDA_VISIBLE_DEVICES": "0"}).read({7}) == []


async def test_a_sample_has_the_figures_that_each_card_gives(job):
    job.add_program("nvidia-smi", NVIDIA_SMI)
    job.env["CUDA_VISIBLE_DEVICES"] = "0,10"
    job.start("cat")
    [sample, *_] = await eventually(lambda: [each for each in job.events("sample") if "gpus" in each])
    assert sample["gpus"] == [
        {"index": 0, "name": "NVIDIA A100", "busy": 0.97, "memory_bytes": 2 * 2**30},
        {"index": 10, "name": "Tesla, old"},
    ]
