"""The maximum sizes of accepted input. docs/limits.md lists them."""

MAX_INPUTS = 1_000_000
MAX_LEVELS = 1_000
MAX_CLASSES = 1_000
MAX_FILE_BYTES = 2**31
# As many float64 values as the largest file would hold.
MAX_TABLE_CELLS = MAX_FILE_BYTES // 8
# Rows times terms in a log that is fitted: 1.6 GB of float64.
MAX_LOG_CELLS = 200_000_000
# The fraction of a log's rows that may be unreadable, or contradict the model against which clients are ranked.
MAX_BAD_ROW_FRACTION = 0.05
MAX_REPLY_BYTES = 2**25
MAX_NESTING = 32
# Dense (terms, terms) matrices are used up to this term count; larger models use `methods.high_dimensional`.
MAX_DENSE_TERMS = 600
