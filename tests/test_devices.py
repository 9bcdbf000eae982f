"""The same job on one device, on eight, and on two processes of four; and lowering for accelerators."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from tests.corpora import TINY, flags, write_corpus
from tests.test_steps import make_batch
from tsr_jax.inference import compiled, extraction
from tsr_jax.models.base_model import base_model_shapes, feature_width, init_upsampler
from tsr_jax.models.catalog import BASES, Architecture, create_base_model
from tsr_jax.models.tsrnet import TSRNet
from tsr_jax.models.upsamplers import Sparse
from tsr_jax.saved.folder import load_model
from tsr_jax.training.state import create_optimiser, create_state
from tsr_jax.training.steps import EVERY_FRAME, Objective, create_train_step

# Stage one has the paper's batch of 2 in two packs; stage two has a clip for each device.
SETTINGS = TINY | {"stage1.batch_size": 2, "stage1.gradient_share": 0.5, "stage1.epochs": 3, "stage2.batch_size": 8}
# Adam turns rounding errors into whole steps, and at a higher rate these soon grow.
RATE = 3e-6
SETTINGS |= {"data.source": "corpus", "stage1.learning_rate": RATE, "stage2.learning_rate": RATE}


def launch(folder, workdir, devices, processes=1, **changes):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [
        sys.executable,
        "-m",
        "tsr_jax.main",
        "--config=demo",
        f"--workdir={workdir}",
        *flags(SETTINGS | changes),
    ]
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    if processes > 1:
        environment |= {"TSR_PROCESSES": str(processes), "JAX_COORDINATOR_ADDRESS": address}
        environment |= {"JAX_COORDINATOR_BIND_ADDRESS": address}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return [
        subprocess.Popen(command, cwd=folder, env=environment | {"TSR_PROCESS": str(n)}, **pipes)
        for n in range(processes)
    ]


def finish(processes, status=0):
    try:
        outputs = [process.communicate(timeout=400) for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [status] * len(processes), outputs
    return outputs


def assert_same_run(first, second):
    losses = [[*map(float, re.findall(r"loss (\d+\.\d+)", (run / "log.txt").read_text()))] for run in (first, second)]
    assert len(losses[0]) == 5
    np.testing.assert_allclose(*losses, atol=2e-3)
    assert json.loads((first / "results.json").read_text()) == json.loads((second / "results.json").read_text())
    weights = [
        flatten_dict({"base": model.variables, "tsrnet": model.upsamplers["tsrnet", 2].variables})
        for model in map(load_model, (first, second))
    ]
    assert_close(*weights)


def assert_close(first, second):
    for path, value in first.items():
        if "batch_stats" in path:
            np.testing.assert_allclose(value, second[path], atol=1e-3, err_msg=str(path))
        # BN cancels the bias before it, whose gradient is then only rounding.
        elif path[-1] != "bias":
            assert np.abs(value - second[path]).mean() < 0.2 * RATE, path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("devices")
    write_corpus(folder / "corpus", ("train",) * 8 + ("dev",) + ("test",) * 3)
    finish(launch(folder, "one", devices=1))
    return folder


def test_eight_devices_continue_and_match_one(folder):
    finish(launch(folder, "eight", devices=1, **{"stage1.epochs": 1, "factor": 1}))
    ((_, log),) = finish(launch(folder, "eight", devices=8))
    assert "8 x cpu" in log and "continuing after epoch 1" in log
    assert_same_run(folder / "one", folder / "eight")


def test_two_processes_match_one_and_only_the_first_reports(folder):
    leader, other = finish(launch(folder, "two", devices=4, processes=2))
    assert "8 x cpu" in leader[1] and "tsrnet" in leader[0]
    assert "tsrnet" not in other[0] and "Stage one" not in other[1]
    assert_same_run(folder / "one", folder / "two")


@pytest.mark.parametrize(("method", "processes"), [("adaptive", 1), ("guided", 2)])
def test_other_methods_on_eight_devices_match_one(folder, method, processes):
    frozen = {"init": "one", "stage1.epochs": 0, "stage2.method": method, "stage2.batch_size": 2}
    runs = [
        launch(folder, f"{method}1", 1, **frozen),
        launch(folder, f"{method}8", 8 // processes, processes, **frozen),
    ]
    (first,), (second, *_) = map(finish, runs)
    assert method in first[0] and second[0].endswith(first[0])
    weights = (load_model(folder / f"{method}{count}").upsamplers[method, None].variables for count in (1, 8))
    assert_close(*map(flatten_dict, weights))


def test_a_signal_to_one_process_stops_and_saves_both(folder):
    processes = launch(folder, "stopped", devices=4, processes=2, **{"stage1.epochs": 1000})
    next(line for line in processes[0].stderr if "epoch 1/" in line)
    processes[1].send_signal(signal.SIGTERM)
    finish(processes, status=143)
    step = re.search(r"saved after step (\d+)", (folder / "stopped/log.txt").read_text())[1]
    assert Path(folder, "stopped/stage1", step).is_dir()


@pytest.mark.parametrize("base", BASES)
def test_everything_lowers_for_tpu_and_cuda(base):
    architecture = Architecture(base, "resnet34" if base == "mstnet" else "resnet18" if base == "vac" else "small", 16)
    base_model = create_base_model(architecture, 5, {}, 0.3, jnp.bfloat16, remat=base == "mstnet")
    variables = base_model_shapes(base_model, 96)
    width = feature_width(base_model, 96)
    tsrnet = TSRNet(2)
    added = jax.eval_shape(lambda: init_upsampler(tsrnet, width, jax.random.key(0)))
    optimiser = create_optimiser(1e-4, 1e-4, (), 1)
    features = jnp.zeros((1, 64, width), jnp.bfloat16)
    lengths = np.array([40])
    programs = [
        (extraction._extract, base_model, variables, np.zeros((4, 96, 96, 3), np.uint8)),
        (compiled._upsample, tsrnet, 128, added, Sparse(features, np.arange(64)[None], lengths, lengths)),
        (compiled._read, base_model, variables, features, lengths),
    ]
    for upsampler, trained, frozen in ((EVERY_FRAME, variables, None), (tsrnet, added, variables)):
        state = jax.eval_shape(lambda trained: create_state(optimiser, trained), trained)
        step = create_train_step(Objective(base_model, upsampler, 25), optimiser)
        programs.append((step, state, frozen, make_batch(side=96), 0))
    for function, *arguments in programs:
        exported = jax.export.export(function, platforms=("tpu", "cuda"))(*arguments)
        assert exported.platforms == ("tpu", "cuda") and "bf16" in exported.mlir_module()


def test_every_base_model_has_the_same_gradients_on_eight_devices():
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "8"}
    cases = [f"{base}:{'resnet18_cut' if base == 'light' else 'small'}" for base in BASES]
    command = [sys.executable, "-m", "tests.mesh_gradients", *cases]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
