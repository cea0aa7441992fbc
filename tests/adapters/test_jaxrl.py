"""The adapter against plain loops over flat arrays, in which RLPD, FQL, QC and OGBench hold their data."""

import gc
import pickle

import numpy as np
import pytest

import replayserve
from replayserve.adapters.jaxrl import Dataset, GCDataset, HGCDataset, ReplayBuffer

# Three episodes: one terminates, one is cut by a time limit, and one succeeds at step 14 and goes on.
STEPS = np.arange(18)
LASTS = np.repeat([4, 11, 17], [5, 7, 6])
FIRSTS = np.repeat([0, 5, 12], [5, 7, 6])
FLAT = {
    "observations": np.float32([STEPS, -STEPS]).T,
    "actions": np.float32(STEPS / 100)[:, None],
    "rewards": np.float32(STEPS**2),
    "masks": np.float32(~np.isin(STEPS, [4, 14])),
    "terminals": np.float32(STEPS == LASTS),
    "dones": np.isin(STEPS, [4, 11, 14, 17]),
    "next_observations": np.float32([STEPS + np.where(STEPS == LASTS, 0.5, 1), -STEPS - 1]).T,
}
CONFIG = {
    "discount": 0.5,
    **{"value_p_curgoal": 0.2, "value_p_trajgoal": 0.5, "value_p_randomgoal": 0.3, "value_geom_sample": True},
    **{
        "actor_p_curgoal": 0.0,
        "actor_p_trajgoal": 1.0,
        "actor_p_randomgoal": 0.0,
        "actor_geom_sample": False,
    },
    **{"gc_negative": True, "p_aug": None, "frame_stack": None, "subgoal_steps": 2},
}


@pytest.fixture
def served(client, name):
    return client.create(
        name,
        FLAT["observations"],
        FLAT["actions"],
        FLAT["rewards"],
        terminals=1 - FLAT["masks"],
        timeouts=FLAT["terminals"],
        next_observations=FLAT["next_observations"],
        extras={"costs": np.float32(STEPS % 2)},
        episode_ends="timeouts",
    )


@pytest.fixture
def frames(client, name):
    """The same episodes as images, and the frames themselves. Pixel (4, 4) has the step's number."""
    images = np.random.default_rng(0).integers(20, 256, (19, 9, 10, 3), np.uint8)
    images[:, 4, 4] = np.arange(19)[:, None]
    arrays = images[:-1], STEPS % 3, FLAT["rewards"]
    flags = {"terminals": np.zeros(18), "timeouts": FLAT["terminals"]}
    return client.create(f"{name}-frames", *arrays, next_observations=images[1:], **flags), images


def steps_of(rows):
    return rows[:, 0].astype(int)


def assert_equal(found, expected):
    assert type(found) is dict and found.keys() == expected.keys()
    for key, rows in expected.items():
        np.testing.assert_array_equal(found[key], rows, key, strict=True)


def rows_at(idxs, keys=FLAT):
    return {key: FLAT[key][idxs] for key in keys}


def online_steps():
    """The first two episodes as a loop gives them: float64 arrays and Python's numbers."""
    for step in range(12):
        yield {
            key: np.float64(rows[step]) if rows.ndim > 1 else rows[step].item() for key, rows in FLAT.items()
        }


def test_a_batch_is_the_rows_of_the_flat_arrays(served):
    dataset = Dataset(served, seed=3)
    batch = dataset.sample(300)
    idxs = steps_of(batch["observations"])
    assert idxs.tolist() == served.sample(300, seed=3, step=0).indices.tolist()
    assert set(idxs) == set(STEPS) and dataset.size == len(dataset) == 18
    assert_equal(batch, rows_at(idxs))
    batch["rewards"] -= 1  # as RLPD does
    assert_equal(dataset.sample(2, idxs=[17, 4]), rows_at([17, 4]))
    assert_equal(dataset.sample(1, keys=["dones"], indx=np.array([14])), rows_at([14], ["dones"]))
    assert_equal(dataset.get_subset(STEPS.reshape(3, 6)), rows_at(STEPS.reshape(3, 6)))
    assert_equal(dict(dataset), FLAT)
    assert dataset.sample(())["observations"].shape == (2,)
    assert set(dataset.get_random_idxs(300)) == set(STEPS)
    assert next(dataset.get_iterator(sample_args={"batch_size": 5}))["masks"].shape == (5,)


def test_further_keys_can_be_asked_for(served):
    dataset = Dataset(served, keys=["actions"], fields=["costs", "returns_to_go"], return_gamma=0)
    assert dataset.sample(4).keys() == {"actions", "costs", "returns_to_go"}
    dataset.return_next_actions = True
    batch = dataset.sample(2, [1, 2])
    assert (batch["costs"].tolist(), batch["returns_to_go"].tolist()) == ([1, 0], [1, 4])
    np.testing.assert_array_equal(batch["next_actions"], FLAT["actions"][2:4])
    assert "next_actions" in dataset.sample(4)
    assert GCDataset(dataset, CONFIG).sample(2, [1, 2])["costs"].tolist() == [1, 0]


def test_seeds_repeat_a_run(served):
    def run(dataset):
        return [dataset.sample(8)["rewards"].tolist(), dataset.sample_sequence(8, 2, 1)["rewards"].tolist()]

    def seeded_globally(seed):
        dataset = Dataset(served)
        np.random.seed(seed)
        return run(dataset)

    assert seeded_globally(0) == seeded_globally(0) != seeded_globally(1)
    dataset = Dataset(served, 5)
    first = run(dataset)
    assert run(dataset) != first
    dataset.seed(5)
    assert run(dataset) == first


def assert_chunks(batch, flat, length, discount):
    """Up to an episode's end, a chunk is the next rows of the flat arrays."""
    row_of = {observation[0]: row for row, observation in enumerate(flat["observations"])}
    for chunk, start in enumerate(row_of[observation[0]] for observation in batch["observations"]):
        total, mask, ended = 0.0, 1.0, 0.0
        for place, row in enumerate(range(start, start + length)):
            is_valid = not ended and row < len(flat["rewards"])
            if is_valid:
                total += discount**place * flat["rewards"][row]
                mask, ended = min(mask, flat["masks"][row]), flat["terminals"][row]
                assert (batch["full_observations"][chunk, place] == flat["observations"][row]).all()
                for key in ("actions", "next_observations"):
                    assert (batch[key][chunk, place] == flat[key][row]).all()
                if not ended and row + 1 < len(flat["rewards"]):
                    assert batch["next_actions"][chunk, place] == flat["actions"][row + 1]
            found = [batch[key][chunk, place] for key in ("rewards", "masks", "terminals", "valid")]
            assert found == pytest.approx([total, mask, ended, float(is_valid)])


@pytest.mark.parametrize("length", [1, 4])
def test_sequences_are_qcs(served, length):
    batch = Dataset(served, seed=0).sample_sequence(200, length, 0.9)
    assert set(steps_of(batch["observations"])) == set(STEPS)
    assert batch["actions"].shape == (200, length, 1) and batch["valid"].shape == (200, length)
    assert_chunks(batch, FLAT, length, 0.9)


def test_a_step_with_no_successor_is_in_no_sequence(file_f):
    batch = Dataset(file_f, order="sequential").sample_sequence(8, 2, 0.5)
    assert batch["valid"].tolist() == [[1, 1], [1, 1], [1, 0], [1, 1], [1, 0], [0, 0], [1, 0], [0, 0]]
    assert batch["terminals"].tolist() == [[0, 0], [0, 1], [1, 1], [0, 1], [1, 1], [1, 1], [0, 0], [0, 0]]
    assert batch["rewards"][:, 1].tolist() == [2, 3.5, 3, 6.5, 5, 0, 7, 0]


@pytest.mark.parametrize(("method", "absent"), [("insert", "terminals"), ("add_transition", "dones")])
def test_each_added_step_can_be_in_the_next_batch(client, name, method, absent):
    buffer = ReplayBuffer(client.create_buffer(name, 100), seed=0)
    for count, step in enumerate(online_steps(), 1):
        del step[absent]
        getattr(buffer, method)(step)
        batch = buffer.sample(200)
        assert set(steps_of(batch["observations"])) == set(range(count)) and buffer.size == count
        assert_equal(batch, rows_at(steps_of(batch["observations"])))
        if count in (8, 12):
            assert_chunks(buffer.sample_sequence(50, 3, 0.5), rows_at(slice(count)), 3, 0.5)
    buffer.clear()
    assert (len(buffer), buffer.max_size) == (0, 100)


@pytest.mark.parametrize("as_arrays", [False, True])
def test_a_buffer_starts_from_a_dataset(client, served, as_arrays):
    dataset = Dataset(served.view(episodes=[0, 1]), fields=["costs"])
    initial, options = (dict(dataset), {"client": client}) if as_arrays else (dataset, {})
    with pytest.raises(replayserve.InvalidRequest, match="12 transitions, and the buffer holds 11"):
        ReplayBuffer.create_from_initial_dataset(initial, size=11, **options)
    buffer = ReplayBuffer.create_from_initial_dataset(initial, size=13, durable=False, **options)
    buffer.add_transition({key: np.float64(rows[12]) for key, rows in FLAT.items()})
    assert_equal(dict(buffer), rows_at(slice(13)) | {"costs": np.float32(STEPS[:13] % 2)})
    buffer.close()
    assert buffer.source.name not in [info.name for info in client.buffers()]


def test_a_buffer_outlives_its_adapter_only_if_it_is_named_or_pickled(server, client, name):
    step = next(online_steps()) | {"level": 7}
    unnamed, pickled = (ReplayBuffer(None, None, 10, url=server.url) for _ in range(2))
    named = ReplayBuffer.create(step, size=10, name=name, client=client)
    names = [buffer.source.name for buffer in (unnamed, pickled, named)]
    pickled.insert(step)
    saved = pickle.dumps(pickled)
    del unnamed, pickled, named
    gc.collect()
    assert [each in [info.name for info in client.buffers()] for each in names] == [False, True, True]
    assert pickle.loads(saved).sample(2)["level"].tolist() == [7, 7]
    with server.client() as other:
        held = ReplayBuffer(None, None, 10, client=other)
    assert held.source.name not in [info.name for info in client.buffers()]


def stacked(images, idxs, newest=None):
    """Three frames on the last axis, with an episode's first for those before it."""
    steps = idxs if newest is None else newest
    return np.concatenate([images[np.maximum(steps - back, FIRSTS[idxs])] for back in (2, 1, 0)], axis=-1)


def shifts_of(cropped, original):
    """For each row, the one corner at which a crop of the padded original gives it."""
    padded = np.pad(original, [(0, 0), (3, 3), (3, 3), (0, 0)], mode="edge")
    fits = [
        (padded[:, top : top + 9, left : left + 10] == cropped).all(axis=(1, 2, 3))
        for top in range(7)
        for left in range(7)
    ]
    assert (np.sum(fits, axis=0) == 1).all()
    return np.argmax(fits, axis=0)


def test_frames_are_stacked_and_cropped(frames):
    dataset, images = Dataset(frames[0], seed=0), frames[1]
    assert dataset.sample(4)["observations"].shape == (4, 9, 10, 3)
    assert dataset.sample_sequence(4, 2, 1)["next_observations"].shape == (4, 9, 10, 2, 3)
    dataset.frame_stack = 3
    idxs = np.tile(STEPS, 30)
    plain = dataset.sample(len(idxs), idxs)
    np.testing.assert_array_equal(plain["observations"], stacked(images, idxs))
    np.testing.assert_array_equal(plain["next_observations"], stacked(images, idxs, idxs + 1))
    assert plain["actions"].tolist() == (idxs % 3).tolist()
    assert dataset.sample(4)["observations"].shape == (4, 9, 10, 9)

    dataset.p_aug = 1.0
    cropped = dataset.sample(len(idxs), idxs)
    shifts = [shifts_of(cropped[key], plain[key]).tolist() for key in ("observations", "next_observations")]
    assert shifts[0] == shifts[1] and len(set(shifts[0])) == 49
    dataset.p_aug = 0.25
    whole = [
        (dataset.sample(18, STEPS)["observations"] == plain["observations"][:18]).all() for _ in range(60)
    ]
    assert 35 < sum(whole) < 55


def chances(config, goal_set):
    """The probability of each goal (columns) for each step (rows)."""
    future = np.zeros((18, 18))
    for step, last in enumerate(LASTS):
        if config[f"{goal_set}_geom_sample"]:
            for ahead in range(1, 60):
                future[step, min(step + ahead, last)] += 0.5**ahead
        else:
            future[step, min(step + 1, last) : last + 1] = 1 / max(last - step, 1)
    current, later, anywhere = (config[f"{goal_set}_p_{kind}goal"] for kind in ("cur", "traj", "random"))
    return current * np.eye(18) + later * future + anywhere / 18


def assert_drawn_by(expected, steps, goals):
    counts = np.zeros((18, 18))
    np.add.at(counts, (steps, goals), 1)
    expected = expected * counts.sum(axis=1, keepdims=True)
    assert (np.abs(counts - expected) <= 4.5 * np.sqrt(expected)).all()


@pytest.mark.parametrize("gc_negative", [True, False])
def test_goals_rewards_and_masks_are_ogbenchs(served, gc_negative):
    dataset = GCDataset(Dataset(served, seed=0), CONFIG | {"gc_negative": gc_negative})
    batch = dataset.sample(40_000)
    steps, values, actors = (steps_of(batch[key]) for key in ("observations", "value_goals", "actor_goals"))
    assert_drawn_by(chances(CONFIG, "value"), steps, values)
    assert_drawn_by(chances(CONFIG, "actor"), steps, actors)
    successes = np.float32(steps == values)
    expected = rows_at(steps, ["observations", "actions", "next_observations"])
    expected |= {"value_goals": FLAT["observations"][values], "actor_goals": FLAT["observations"][actors]}
    expected |= {"masks": 1 - successes, "rewards": successes - np.float32(gc_negative)}
    expected |= {"terminals": np.float32(FLAT["dones"][steps]), "valids": np.ones(40_000, np.float32)}
    assert_equal(batch, expected)
    first, second = (dataset.sample(50, idxs=np.full(50, 5)) for _ in range(2))
    assert (first["observations"][:, 0] == 5).all() and (first["actor_goals"] != second["actor_goals"]).any()


def test_hierarchical_goals_are_hiqls(client, served, name):
    buffer = client.create_buffer(name, 100)
    buffer.add(
        *(FLAT[key] for key in ("observations", "actions", "rewards")),
        terminals=FLAT["terminals"],
        next_observations=FLAT["next_observations"],
    )
    config = CONFIG | {"actor_p_trajgoal": 0.75, "actor_p_randomgoal": 0.25, "actor_geom_sample": True}
    for source in (served, buffer):
        batch = HGCDataset(source, config, seed=0).sample(20_000)
        steps, goals = steps_of(batch["observations"]), steps_of(batch["high_actor_goals"])
        assert "actor_goals" not in batch
        assert_drawn_by(chances(config, "value"), steps, steps_of(batch["value_goals"]))
        assert_drawn_by(chances(config, "actor"), steps, goals)
        assert (steps_of(batch["low_actor_goals"]) == np.minimum(steps + 2, LASTS[steps])).all()
        limits = np.where((steps <= goals) & (goals <= LASTS[steps]), goals, LASTS[steps])
        assert (steps_of(batch["high_actor_targets"]) == np.minimum(steps + 2, limits)).all()


def test_goals_are_stacked_and_cropped_like_observations(frames):
    served, images = frames
    keys = "observations", "value_goals", "low_actor_goals", "high_actor_goals", "high_actor_targets"
    config = CONFIG | {"frame_stack": 3, "p_aug": 1.0}
    plain, cropped = (
        HGCDataset(served, config, seed=0).sample(64, evaluation=each) for each in (True, False)
    )
    for key in keys:
        np.testing.assert_array_equal(plain[key], stacked(images, plain[key][:, 4, 4, -1].astype(int)))
    shifts = {tuple(shifts_of(cropped[key], plain[key])) for key in (*keys, "next_observations")}
    assert len(shifts) == 1 and len(set(shifts.pop())) > 20
    np.testing.assert_array_equal(GCDataset(served, config).get_observations(STEPS), stacked(images, STEPS))


def test_mistakes_are_named(client, served, name):
    buffer, step = ReplayBuffer(client.create_buffer(name, 10)), next(online_steps())
    for call, cause in [
        (lambda: Dataset(FLAT), "not dict"),
        (lambda: ReplayBuffer(served), "only be written to a buffer"),
        (lambda: Dataset(served).sample_sequence(4, 0, 0.9), "sequence_length is 0"),
        (lambda: GCDataset(served, CONFIG | {"value_p_curgoal": 0.3}), "value_p_curgoal, .* add up to 1"),
        (lambda: HGCDataset(served, {"discount": 0.9}), "config has no actor_p_curgoal"),
        (lambda: GCDataset(served, CONFIG | {"frame_stack": 2}).sample(1), r"observations is float32\[2\]"),
        (lambda: buffer.insert({"observations": 0, "actions": 0}), "needs rewards, masks, next_observations"),
        (lambda: buffer.insert(step | {"masks": 0.99}), "it has 0.99"),
    ]:
        with pytest.raises(replayserve.InvalidRequest, match=cause):
            call()
    assert buffer.size == 0
