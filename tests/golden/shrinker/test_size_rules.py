import pytest

from golden.shrinker.search import Answer
from golden.shrinker.size_rules import size_rule


@pytest.mark.parametrize(
    ("fails", "words"),
    [
        (lambda n: n > 1000, "at least 1,001"),
        (lambda n: n >= 4096, "at least 4,096"),
        (lambda n: 512 < n < 1024 and n % 2, "odd and at least 513"),
        (lambda n: n > 20 and n % 2 == 0, "even and at least 22"),
        (lambda n: n > 32 and n % 8, "no multiple of 8 and at least 33"),
        (lambda n: n > 100 and n % 16 == 0, "a multiple of 16 and at least 112"),
        (lambda n: n > 8 and n.bit_count() > 1, "no power of two and at least 9"),
        (lambda n: n == 77, "at least 77, though it passes at 78, 79, 128"),
    ],
)
def test_the_rule_for_a_size_is_found_from_a_few_others(fails, words):
    least, asked = next(size for size in range(1, 5000) if fails(size)), []

    def answer_at(size):
        asked.append(size)
        return Answer.FAILS if fails(size) else Answer.PASSES

    assert size_rule(least, answer_at) == words and len(asked) <= 7
