"""The examples, run as a user would, but briefly. Their full runs are in examples/README.md."""

import ast
import math
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from harness import ROOT, environment

EXAMPLES = ROOT / "examples"


@pytest.fixture
def run(server, tmp_path):
    def output_of(example, *arguments):
        interpreter = "sh" if example.endswith(".sh") else sys.executable
        finished = subprocess.run(
            [interpreter, EXAMPLES / example, *arguments],
            cwd=tmp_path,
            env=environment(REPLAYSERVE_URL=server.url, OMP_NUM_THREADS="1", PYTHON=sys.executable),
            capture_output=True,
            text=True,
            timeout=280,
        )
        assert finished.returncode == 0, finished.stderr[-5000:]
        assert not list(tmp_path.iterdir()), "an example leaves no files behind"
        return finished.stdout

    return output_of


def number_after(label, output):
    return float(re.search(rf"{label} (\S+)", output)[1])


def test_td3_bc_learns_from_the_demo_dataset(run):
    pytest.importorskip("gymnasium")
    output = run("td3_bc.py", "--updates=3000", "--episodes=10")
    assert number_after("before training:", output) < -900
    assert number_after("after training:", output) > -500


def test_actors_keep_pace_with_a_learner_that_mixes_half_and_half(run, client):
    pytest.importorskip("gymnasium")
    output = run("actors_and_learner.py", "--updates=400", "--episodes=1")
    assert "[128, 128] offline and online rows" in output
    # The 400 of `min_size` and one per update, give or take the slack and what is in flight.
    assert 500 <= number_after("the actors added", output) <= 1200
    assert not [info for info in client.buffers() if info.name.startswith("online-")]


def test_a_linear_policy_gathers_in_the_trainer_and_learns(run):
    output = run("linear_bc.py", "pendulum", "--steps=300")
    assert "gathering in the trainer" in output
    assert number_after("loss", output) < number_after("loss", run("linear_bc.py", "pendulum", "--steps=1"))


def test_a_policy_learns_action_chunks_from_a_lerobot_folder(run, tmp_path_factory):
    lerobot_files = pytest.importorskip("robots.lerobot_files")
    # Only the camera shows the step, on which these actions depend.
    more = {"action": lambda number, length: np.sin(np.arange(length, dtype=np.float32)[:, None] / [4, 7])}
    lerobot_files.write_lerobot(folder := tmp_path_factory.mktemp("robot"), lengths=[24] * 5, more=more)
    output = run("action_chunks.py", folder, "--updates=150", "--chunk=4", "--image-storage=source")
    assert number_after("after training:", output) < number_after("before training:", output) / 2


def test_hindsight_solves_bit_flipping_through_a_buffer(run, client):
    output = run("her_bit_flipping.py")
    assert number_after("before training:", output) < 0.05
    assert number_after("after training:", output) > 0.9
    assert not [info for info in client.buffers() if info.name.startswith("bits-")]


def test_a_goal_conditioned_policy_finds_its_way_through_a_maze(run):
    output = run("point_maze.py")
    assert number_after("before training:", output) < 0.2
    # Goals from anywhere in the episode, and not only its future, get about 0.7.
    assert number_after("after training:", output) > 0.85


def test_two_ranks_share_each_epoch(run):
    epochs = re.findall(r"(\d+) batches a rank, loss (\S+)", run("distributed_bc.py", "--epochs=3"))
    assert [int(count) for count, _ in epochs] == [math.ceil(50 * 200 / 128 / 2)] * 3
    assert float(epochs[-1][1]) < float(epochs[0][1])


def test_d3rlpy_learns_from_the_demo_dataset(run):
    pytest.importorskip("d3rlpy")
    output = run("d3rlpy_fit.py", "--updates=3000", "--episodes=10")
    assert 0 < number_after("held-out TD error:", output) < math.inf
    # A policy that has learnt nothing gets about -1,200 on these episodes.
    assert number_after("after training:", output) > -600


def test_sb3_keeps_its_steps_on_the_server(run):
    pytest.importorskip("stable_baselines3")
    assert number_after("the server holds", run("sb3_sac.py", "--steps=130", "--episodes=1")) == 130


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_curl_gets_the_batch_that_the_sdk_gets(run, client):
    arrays = dict(line.split(" ", 1) for line in run("curl_batch.sh").splitlines()[1:])
    batch = client.dataset("pendulum").sample(4, seed=0, step=0)
    assert {name: ast.literal_eval(rows) for name, rows in arrays.items()} == {
        name: getattr(batch, name).tolist() for name in ("observations", "actions", "rewards", "indices")
    }
