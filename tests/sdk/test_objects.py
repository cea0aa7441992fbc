import pickle
import subprocess
import sys

import numpy as np
import pytest

import oracle
import replayserve
from formats.support import file_f, write_hdf5
from replayserve import TransitionMiniBatch
from replayserve._extending import _BATCH_FIELDS, _MAIN
from replayserve._iterators.state import _DEFAULTS
from replayserve_app.model import Column, Header
from replayserve_app.sampling.options import TransitionContent, TransitionRequest, WindowRequest
from replayserve_app.sampling.specs import built_in_arrays as _transition_fields


@pytest.fixture
def f(client, name):
    return client.create(name, **file_f())


def walk(transition, link):
    return [] if transition is None else [transition.observation[0], *walk(getattr(transition, link), link)]


def test_importing_the_sdk_loads_no_server_dependency():
    loaded = subprocess.check_output(
        [sys.executable, "-c", "import sys, replayserve; print(*sys.modules)"], text=True
    ).split()
    assert not {
        "replayserve_app",
        "torch",
        "numba",
        "h5py",
        "fastapi",
        "pydantic",
        "uvicorn",
        "ray",
        "typer",
    } & set(loaded)


def test_a_dataset_is_a_sequence_of_episodes_of_transitions(f):
    assert (len(f), f.size(), [len(episode) for episode in f.episodes]) == (3, 3, [3, 2, 1])
    assert [(episode.terminated, episode.truncated) for episode in (f[0], f[1], f[-1])] == [
        (True, False),
        (False, True),
        (False, False),
    ]
    assert f[1].observations.ravel().tolist() == [20, 21, 22] and f[1].final_observation is None
    last = f[0][-1]
    assert (last.observation, last.next_observation, last.reward, last.next_reward, last.terminal) == (
        12,
        0,
        3,
        3,
        1,
    )
    assert (last.get_observation_shape(), last.get_action_size()) == ((1,), 1)
    oracle.assert_same(f.terminals, file_f()["terminals"])
    with pytest.raises(IndexError):
        f[3]


def test_links_between_transitions_end_with_the_episode(f):
    for middle in (
        f[0][1],
        f.take([1])[0],
        f.take([1], n_steps=2, fields=["indices"])[0],
        pickle.loads(pickle.dumps(f[0][1])),
    ):
        assert (walk(middle, "prev_transition"), walk(middle, "next_transition")) == ([11, 10], [11, 12])
    assert [walk(transition, "next_transition") for transition in f.take([3, 5])] == [[20, 21], [30]]


def test_a_batch_built_from_transitions_equals_the_servers(client, f):
    oracle.assert_same(
        TransitionMiniBatch([transition for episode in f for transition in episode]), f.take(range(6))
    )
    pixels = client.dataset("pendulum-pixels")
    transitions = [pixels[1][0], *pixels.take([7, 199], n_frames=2), pixels.view(episodes=[2])[0][1]]
    built, served = TransitionMiniBatch(transitions, n_frames=3), pixels.take([200, 7, 199, 401], n_frames=3)
    oracle.assert_same(built.observations, served.observations)
    oracle.assert_same(built.next_observations, served.next_observations)
    assert (len(built), built.size(), built[1]) == (4, 4, transitions[1])


def test_handles_and_batches_can_be_pickled(client, f):
    view = f.view(reward_scale=2.0)
    copied_client, copied_view, batch = pickle.loads(pickle.dumps((client, view, view.take([1]))))
    oracle.assert_same(copied_view.take([1]), batch)
    assert f.name in [info.name for info in copied_client.datasets()]


def test_the_url_comes_from_the_environment(server, monkeypatch):
    monkeypatch.setenv("REPLAYSERVE_URL", server.url)
    assert replayserve.Client().dataset("pendulum").info.total_steps == 50_000


def test_local_serves_files_until_it_is_left(tmp_path):
    with replayserve.local(
        write_hdf5(tmp_path / "my file.h5", file_f(timeouts=None)), max_episode_steps=2
    ) as client:
        assert [episode.length for episode in client.dataset("my-file")] == [2, 1, 2, 2, 1]
    with pytest.raises(replayserve.Unreachable):
        replayserve.Client(client.url, timeout=0.1).datasets()
    with pytest.raises(replayserve.Error, match=r"absent\.h5"), replayserve.local(tmp_path / "absent.h5"):
        pass


def test_what_the_sdk_knows_of_options_and_fields_is_the_servers():
    options = TransitionRequest.model_fields | WindowRequest.model_fields
    assert {name: options[name].default for name in _DEFAULTS} == _DEFAULTS
    header = Header("test", dict.fromkeys(["observations", "actions"], Column(np.dtype("f4"), (1,))), False)
    offered = {field.name for field in _transition_fields(header, TransitionContent())[0]}
    assert offered | {"extras"} == {*_MAIN, *_BATCH_FIELDS}
