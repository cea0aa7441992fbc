"""The episodes that every library's files hold, so that a value says where it belongs.

Episode `e` has LENGTHS[e % 4] steps, and is terminated if `e` is even and truncated otherwise.
"""

import numpy as np

LENGTHS = (4, 3, 6, 2)


def length(episode):
    return LENGTHS[episode % len(LENGTHS)]


def terminates(episode):
    return episode % 2 == 0


def observation(episode, step):
    return np.float32([episode, step])


def action(episode, step):
    return (episode + step) % 3


def reward(episode, step):
    return episode + step / 8
