"""Plans, and the back ends that follow them, which copy rows of columns and know nothing of episodes.

The server imports them from here. Importing the SDK loads neither numba nor torch.
"""
