"""Cutting episodes into runs, sorting rows by run, and counting room: all without a cluster."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from replayserve.errors import InvalidRequest, TooLarge
from replayserve_app.shards.capacity import check_capacity
from replayserve_app.shards.partitions import balanced_cuts
from replayserve_app.shards.routing import route


@given(st.lists(st.integers(2, 30) | st.integers(2, 3000), min_size=1, max_size=60), st.data())
def test_runs_have_whole_episodes_and_even_sizes(sizes, data):
    count = data.draw(st.integers(1, len(sizes)))
    cuts = balanced_cuts(np.cumsum([0, *sizes]), count)
    runs = [sum(sizes[start:stop]) for start, stop in pairwise(cuts)]
    assert (cuts[0], cuts[-1], len(runs)) == (0, len(sizes), count)
    assert min(runs) > 0
    assert max(runs) <= sum(sizes) / count + 2 * max(sizes)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=9), st.integers(1, 3), st.data())
def test_each_group_goes_to_the_run_that_holds_it(sizes, group, data):
    first_rows = np.cumsum([0, *sizes])
    groups = st.sampled_from(list(pairwise(first_rows.tolist()))).flatmap(
        lambda run: st.lists(st.just(-1) | st.integers(run[0], run[1] - 1), min_size=group, max_size=group)
    )
    rows = np.array(data.draw(st.lists(groups)), np.int64).reshape(-1, group)
    rebuilt = np.full_like(rows, -2)
    for run, (places, own) in enumerate(route(rows.ravel(), group, first_rows[:-1])):
        assert ((own >= -1) & (own < sizes[run])).all()
        rebuilt[places] = np.where(own < 0, own, own + first_rows[run]).reshape(-1, group)
    np.testing.assert_array_equal(rebuilt, rows)


def test_room_is_counted_node_by_node():
    def check(sizes, held=()):
        nodes = [{"CPU": 1, "memory": 10}, {"CPU": 1, "memory": 10}, {"memory": 1000}]
        check_capacity("data", *([{"memory": size} for size in part] for part in (sizes, held)), nodes)

    check([10, 10])
    check([5, 5], held=[5, 5])
    for sizes, held in [([11], []), ([6, 6, 6], []), ([5, 5], [6, 6])]:
        with pytest.raises(TooLarge, match="data does not fit"):
            check(sizes, held)
    check_capacity("data", [{"GPU": 0.1}] * 10, [], [{"CPU": 1, "GPU": 1}])
    with pytest.raises(InvalidRequest, match="add a worker node"):
        check_capacity("data", [{"memory": 1}], [], [{"memory": 10}])
