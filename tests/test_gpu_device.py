"""The `device` argument, and the parts that all code on a GPU shares."""

import numpy as np
import pytest

import pylca
from pylca._core import device
from tests import gpu
from tests.gpu import torch


@pytest.mark.parametrize("name", [None, "cpu", "cpu:0", torch.device("cpu")])
def test_the_cpu_is_the_engine(name):
    assert pylca.LCA(np.eye(2), 1.0, device=name).device == "cpu"


@pytest.mark.parametrize("name", ["gpu", "CUDA", "cuda:", "cuda:-1", "mps", torch.device("meta")])
def test_other_names_are_refused(name):
    with pytest.raises(ValueError, match='device must be None, "cpu", "cuda"'):
        device.parse(name)


def test_a_missing_gpu_is_named():
    with pytest.raises(ValueError, match="does not exist" if gpu.ON_GPU else "needs a GPU"):
        pylca.LCA(np.eye(2), 1.0, device="cuda:99")


def test_a_tensor_that_is_made_without_a_device_is_caught(cuda):
    with device.running(cuda), pytest.raises(RuntimeError, match="device"):
        device.upload(np.ones(2), cuda) + torch.ones(2)
