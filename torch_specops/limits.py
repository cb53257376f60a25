"""The largest sizes that the ops take, and the constants that their backends share."""

import ctypes

MAX_VOCAB = 2**24
MAX_DRAFTS = 1024
MAX_NODES = 256
MAX_N = 1024
MAX_TOP_N = 1024
MAX_BEAMS = 128
MAX_STOP_BYTES = 1024
MAX_MARKER = 256
MAX_TABLE_ENTRIES = 2**24
MAX_AUTOMATON_ROWS = 2**24
MAX_INT32 = 2**31 - 1
MAX_INT64 = 2**63 - 1

# Two states, and mask rows, that are in no table: one allows every token, and the other none.
NO_GRAMMAR, DEAD = -1, -2
# A temperature below this, as fp32, means the argmax.
GREEDY_BELOW = ctypes.c_float(1e-5).value
# A draw picks a block of this many tokens, and then a token in it.
DRAW_BLOCK = 256
# The draft table has four kinds of context, and an entry fills one cache line.
TABLE_CONTEXTS, TABLE_WORDS = 4, 16
# A shard offers a candidate from a row's first block, one from those between and one from its last.
CANDIDATE_PIECES, CANDIDATE_FIELDS = 3, 5
# The largest `top_k` that a sharded step's first collective has room for, and the logits listed after it for ties.
SHARD_LEADERS, SPARE_LEADERS = 64, 8
# What rounding may make of `draft_probs`: the largest entry, and how far a row's sum may lie from 1.
MOST_PROBABILITY, MASS_SLACK = 1 + 2**-10, 0.1
