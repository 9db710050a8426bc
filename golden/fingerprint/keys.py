"""The names under which a fingerprint stores what it counted.

They are part of the file format, and reports print them. Two fingerprints are compared only under the names that both
hold, so rewording one ends its comparison with every older recording.
"""

# Views of independent draws

BLOCK = 1024
VALUES = "values"
FIRST_VALUE = "first value"
LAST_VALUE = "last value"
LAST_16_VALUES = "last 16 values"
BLOCK_LARGEST = f"largest of each {BLOCK} values"
BLOCK_SMALLEST = f"smallest of each {BLOCK} values"
NEIGHBOUR_DIFFERENCES = "differences of neighbours"
QUARTERS = tuple(f"values in quarter {number}" for number in (1, 2, 3, 4))
_WHERE = "values where"


def values_where(parameter: str, low: float, high: float) -> str:
    return f"{_WHERE} {parameter} is {low:.6g} to {high:.6g}"


def is_part_of_values(key: str) -> bool:
    """Whether this view holds all or some of the values themselves, and so has their distribution."""
    return key in (VALUES, FIRST_VALUE, LAST_VALUE, LAST_16_VALUES, *QUARTERS) or key.startswith(_WHERE)


# Parameters by which the values are grouped

CHANCE = "p"
CONCENTRATION = "the concentration"
COUNT = "count"
DEVIATION = "std"
MEAN = "mean"
RATE = "the rate"
SHAPE = "the shape"

# Views that some samplers add

FIXED_POINTS = "fixed points"
LARGEST_SHARES = "largest shares"
LAST_PICKS = "last picks"
LAST_SHARES = "last shares"
PICKED_LOGITS = "logits of the picks"
PICKED_WEIGHTS = "weights of the picks"
FIRST_PICKED_WEIGHTS = "weights of the first picks"
LAST_PICKED_WEIGHTS = "weights of the last picks"

# Rates

ZEROS = "zeros"  # also an invariant of some samplers
RISES = "values above their predecessor"
AS_IN_LAST_CALL = "values equal to those of the call before"
DUPLICATES = "duplicates"
REPEATED_RUNS = "repeated runs of values"


def equal_values(lag: int) -> str:
    return f"equal values {lag} apart"


def same_steps(lag: int) -> str:
    return f"steps in the same direction {lag} apart"


# Invariants of samplers

NANS = "NaNs"
INFINITIES = "infinities"
NEGATIVES = "negative values"
FRACTIONS = "fractions"
BELOW_ONE = "values below 1"
OUT_OF_RANGE = "values out of range"
AT_UPPER_BOUND = "values at the upper bound"
OFF_THE_MEAN = "values off the mean where std is 0"
NOT_BINARY = "values other than 0 and 1"
IMPOSSIBLE_ONES = "ones where p is 0"
IMPOSSIBLE_ZEROS = "zeros where p is 1"
IMPOSSIBLE_EVENTS = "events where the rate is 0"
CHANCE_IN_CERTAINTY = "chance where p is 0 or 1"
INDICES_OUT_OF_RANGE = "indices out of range"
PICKS_OF_ZERO_WEIGHT = "picks of zero weight"
REPEATED_PICKS = "repeats without replacement"
NOT_A_PERMUTATION = "values missing from the permutation"
ROWS_OFF_ONE = "rows that do not sum to 1"
WRONGLY_SCALED = "values neither dropped nor scaled for p"
SPLIT_CHANNELS = "channels dropped in part"
POSITIVES_CHANGED = "positive values changed"
SLOPES_OUT_OF_RANGE = "slopes out of range"

# Invariants of every random op

SECOND_CALL_REPEATS = "second calls that repeat the first"
OTHER_SEED_REPEATS = "other seeds that give the same draws"
SEED_IGNORED = "equal seeds that give other draws"
GENERATOR_IGNORED = "calls that ignore their generator"
FAILS_RESIZED = "errors when the call is resized"
GRADIENT_OFF_DRAW = "a gradient that does not follow its own draw"

# Views of whole calls, with one number for each call. `in_output` names them for outputs after the first.

CALL_SCALE = "root mean square of each call"
CALL_MEAN = "mean of each call"
CALL_TREND = "trend of each call"
CALL_FIRST = "first value of each call"
CALL_LAST = "last value of each call"
CALL_ZEROS = "share of zeros in each call"
CALL_NONFINITE = "share of NaN and inf in each call"
CALL_DUPLICATES = "share of duplicates in each call"
CALL_LIKENESS = "likeness of successive calls"
NEIGHBOUR_LIKENESS = "likeness of neighbours"
CALL_QUANTILES = {
    "smallest value of each call": 0.0,
    "1st percentile of each call": 0.01,
    "lower quartile of each call": 0.25,
    "median of each call": 0.5,
    "upper quartile of each call": 0.75,
    "99th percentile of each call": 0.99,
    "largest value of each call": 1.0,
}


def in_output(name: str, output: int) -> str:
    return f"{name} in output {output}" if output else name


def gradient_fit(number: int) -> str:
    return f"fit of gradient {number} to the draw of its own call"


def can_repeat_a_value(key: str) -> bool:
    """Whether this view, of any output, has one value in many calls where the draw leaves some elements alone."""
    return key.startswith((*CALL_QUANTILES, CALL_FIRST, CALL_LAST, CALL_DUPLICATES))
