"""The transition pickers with which d3rlpy's evaluators and scalers read whole episodes."""

import dataclasses

from d3rlpy import dataset as native


class StackedMultiStepPicker:
    """d3rlpy has a picker for n steps and one for frame stacks, but none for both."""

    def __init__(self, n_steps: int, gamma: float, n_frames: int):
        self._n_steps = native.MultiStepTransitionPicker(n_steps, gamma)
        self._stacked = native.FrameStackTransitionPicker(n_frames)

    def __call__(self, episode: native.EpisodeBase, index: int) -> native.Transition:
        transition = self._n_steps(episode, index)
        return dataclasses.replace(
            transition,
            observation=self._stacked(episode, index).observation,
            next_observation=self._stacked(episode, index + transition.interval - 1).next_observation,
        )


def transition_picker(n_steps: int, gamma: float, n_frames: int) -> native.TransitionPickerProtocol:
    if n_frames == n_steps == 1:
        return native.BasicTransitionPicker()
    if n_frames == 1:
        return native.MultiStepTransitionPicker(n_steps, gamma)
    if n_steps == 1:
        return native.FrameStackTransitionPicker(n_frames)
    return StackedMultiStepPicker(n_steps, gamma, n_frames)
