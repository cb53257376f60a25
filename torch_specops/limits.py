"""The largest sizes that the ops take."""

MAX_VOCAB = 2**24
MAX_DRAFTS = 1024
MAX_NODES = 256
MAX_N = 1024
MAX_TOP_N = 1024
MAX_BEAMS = 128
MAX_STOP_BYTES = 1024
MAX_MARKER = 256
MAX_TABLE_ENTRIES = 2**24
# The draft table has four kinds of context, and an entry fills one cache line.
TABLE_CONTEXTS, TABLE_WORDS = 4, 16
MAX_INT32 = 2**31 - 1
MAX_INT64 = 2**63 - 1
