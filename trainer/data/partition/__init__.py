"""This package turns the rows of files into blocks that are ordered by series and time, but not yet split or scaled.

`parse.py` reads each *unit* (a file, a part of a large one, or several small ones) into *pieces* (batches of typed rows
in the cache), giving each row a *key* (the hash of its series' id) and a *route* (the key or, without a window, a hash
of the row's values).

Start with `build.py`, which sorts the rows by route and time into *partitions*, and stores each partition as *blocks*
of about 1 MB that can be read alone. A partition or a block *owns* some rows, and also holds earlier ones as *overlap*
for its first windows.
"""
