"""The most that a recording may hold. The writer stays within these, and the reader refuses what passes them."""

MAX_TENSOR_BYTES = 1 << 36  # of stored elements; a 16-bit tensor past 2^31 elements takes a sixteenth of it
MAX_SPAN_BYTES = 1 << 40  # from a storage's start to a view's last element, and of an expanded tensor written out
MAX_DIMENSIONS = 64  # NumPy's limit, and that of most torch kernels
MAX_NESTING = MAX_DIMENSIONS + 8  # `torch.tensor` takes one level of lists for each dimension
MAX_GRAPH_DEPTH = 8  # of graphs inside the nodes of others
MAX_SPECIALS = 256  # in one recipe
MAX_THREADS = 1024
MAX_DRAWS = 1 << 40
MAX_MICROS = 86_400 * 10**6  # a replay's patience grows with the recorded cost
MAX_CASES = 1 << 27
MAX_ID_LENGTH = 1000
MAX_CASE_BYTES = 1 << 26  # of JSON, which holds no tensor's values
MAX_HEADER_BYTES = 1 << 24
MAX_DELTAS = 1 << 15  # which take a third of that
BLOCK_BYTES = 1 << 18  # a block of records ends with the case that takes it past this
