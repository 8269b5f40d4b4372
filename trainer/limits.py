"""These are the documented limits on input. Each is far above real use, and input past it is refused quickly."""

JOB_FILE_BYTES = 1 << 20
JOB_FILE_DEPTH = 32
JOB_FILE_VALUES = 200_000  # after YAML aliases are expanded
LINE_CHARACTERS = 1 << 20  # of one CSV record, quoted line breaks included
COLUMNS = 10_000
LIST_ITEMS = 10_000
CATEGORIES = 1_000_000  # distinct values of one column in the training part
CLASSES = 1_000
WINDOW_STEPS = 100_000
OBSERVED_TIMES = 5_000_000  # distinct times under `window.step: observed`
INFLATION = 500  # the most inflated bytes per stored byte, for a file that inflates past INFLATION_FREE_BYTES
INFLATION_FREE_BYTES = 64 << 20
