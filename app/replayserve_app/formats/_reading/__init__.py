"""What the readers of all formats share.

A format describes a file with the classes in `structure`, helped by `checks`, and `assemble` turns that
description into a Recording. `flat` and `timesteps` hold conventions that several formats follow.
"""
