import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import oracle
import replayserve
from formats.support import file_f
from gathering.support import as_bytes
from replayserve_app.moments import summarise
from replayserve_app.sampling import quantiles, summaries


@settings(max_examples=150)
@given(
    arrays(st.sampled_from(["f2", "f4", "f8", "?", "u2", "i8"]), st.tuples(st.integers(1, 150), st.just(2))),
    st.sampled_from([0, 1 << 20]),
    st.sampled_from([1, 1 << 12]),
)
def test_quantiles_are_numpys_whether_sorted_or_found_by_digits(values, sorted_bytes, bins):
    def pieces():
        return (values[start : start + 40] for start in range(0, len(values), 40))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(quantiles, "_SORTED_BYTES", sorted_bytes)
        patch.setattr(quantiles, "_MOST_BINS", bins)
        found = summaries.with_quantiles(summarise(pieces(), (2,)), pieces, values.dtype).quantiles
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of dimensions with no finite value, and of overflows
        finite = np.where(np.isfinite(values), values.astype(np.float64), np.nan)
        np.testing.assert_array_equal(found, np.nanquantile(finite, [0.01, 0.99], axis=0))


def test_pictures_of_any_dtype_are_summarised_by_channel(client, name):
    rng = np.random.default_rng(0)
    pictures = {
        "colour": (rng.integers(0, 256, (8, 6, 6, 3), np.uint8), 3),
        "depth": (rng.integers(0, 9000, (8, 16, 16, 1), np.uint16), 3),
        "flow": (rng.normal(size=(8, 2, 8, 9)).astype(np.float32), 1),
    }
    observations = {key: rows for key, (rows, _) in pictures.items()}
    dataset = client.create(name, **file_f(observations=observations))
    statistics = dataset.compute_stats()["observation"]
    for key, (rows, axis) in pictures.items():
        pixels = np.moveaxis(rows, axis, -1).reshape(-1, rows.shape[axis])
        oracle.assert_close(oracle.map_dict(np.array, statistics[key]), oracle.summary(pixels))

    flow = observations["flow"].astype(np.float64)
    by_pixel = dataset.view(observation_normalize="standard")
    np.testing.assert_allclose(by_pixel.info.normalization["observation"]["flow"]["shift"], -flow.mean(0))
    by_channel = dataset.view(normalize={"observations": "standard"})
    numbers = by_channel.info.normalization["observation"]
    np.testing.assert_allclose(numbers["flow"]["shift"], -flow.mean((0, 2, 3)).reshape(2, 1, 1))
    assert numbers["colour"] is numbers["depth"] is None
    oracle.assert_same(
        dataset.view(normalize={"observations": numbers}).observations, by_channel.observations
    )


def test_an_encoded_picture_is_normalised_like_a_raw_one(client, name):
    steps = file_f(observations=np.random.default_rng(0).random((8, 16, 16)).astype(np.float16))
    raw, encoded = (client.create(f"{name}-{how}", **steps, image_storage=how) for how in ("raw", "zstd"))
    assert encoded.info.columns["observations"]["codec"] == "zstd"
    expected, view = (each.view(normalize={"observations": "quantile"}) for each in (raw, encoded))
    for place in ({"gather": "server"}, {"gather": "trainer"}, {"gather": "device", "device": "cpu"}):
        assert as_bytes(view.take(range(6), **place)) == as_bytes(expected.take(range(6))), place
    oracle.assert_same(view.copy(name).observations, expected.observations)


def test_statistics_of_named_columns_only(client, name):
    steps = file_f()["observations"]
    dataset = client.create(name, **file_f(observations=(steps, -steps)), extras={"infos": {"x": steps}})
    whole, always = dataset.compute_stats(), {"return", "length", "columns", "warnings"}
    assert whole["columns"].keys() == {"infos/x"}
    some = dataset.compute_stats(columns=["observations/1", "infos", "terminals"])
    assert some.keys() == always | {"observation"}
    assert some["observation"] == {"1": whole["observation"][1]}
    assert some["columns"]["infos/x"] == whole["columns"]["infos/x"]
    assert some["columns"]["terminals"]["mean"] == 1 / 8
    assert dataset.compute_stats(columns=[]).keys() == always
    with pytest.raises(replayserve.InvalidRequest, match="columns has the unknown field 'action'"):
        dataset.compute_stats(columns=["action"])


def test_only_the_commonest_texts_are_listed(client, name):
    tasks, zeros = [*map(str, range(1200)), "7"], np.zeros((1201, 1))
    dataset = client.create(name, zeros, zeros, zeros[:, 0], terminals=zeros[:, 0], extras={"task": tasks})
    found = dataset.compute_stats()["columns"]["task"]
    assert (found["distinct"], found["values"][0], found["counts"]) == (1200, "7", [2] + [1] * 999)


def test_an_encoded_column_is_summarised_from_evenly_spaced_frames(client, name):
    levels, zeros = np.arange(2000) // 10 * (np.arange(2000) % 2), np.zeros((2000, 1))
    frames = np.broadcast_to(levels.astype(np.uint8)[:, None, None, None], (2000, 8, 8, 3))
    dataset = client.create(name, frames, zeros, zeros[:, 0], terminals=levels == 99, image_storage="zstd")
    statistics = dataset.compute_stats()
    assert statistics["observation"]["mean"] == pytest.approx([levels[1::2].mean()] * 3)
    assert [(each["code"], each["count"]) for each in statistics["warnings"]] == [("skipped_frames", 1000)]
    assert dataset.view(episodes=[0]).compute_stats()["warnings"] == []
