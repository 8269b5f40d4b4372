"""This package starts the workers of a run, and lets them share work and notice a lost peer.

Start with `team.py`, whose `Team` is all that other packages need in order to share work. `network.py` connects several
workers, and `launcher.py` starts them on one machine.
"""
