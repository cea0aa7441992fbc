"""Back ends, which copy rows of columns into a batch and know nothing of episodes.

The server imports them from here. Each needs its own library, so importing the SDK loads none of them.
"""
