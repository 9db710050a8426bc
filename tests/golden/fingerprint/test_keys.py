from golden.fingerprint import keys


def test_a_view_of_a_later_output_keeps_its_kind():
    assert keys.can_repeat_a_value(keys.in_output(keys.CALL_FIRST, 1))
    assert not keys.can_repeat_a_value(keys.in_output(keys.CALL_MEAN, 1))


def test_only_views_of_the_values_themselves_have_their_distribution():
    assert keys.is_part_of_values(keys.values_where(keys.MEAN, -1.0, 2.5))
    assert not any(map(keys.is_part_of_values, (keys.RISES, keys.LAST_PICKS, keys.CALL_FIRST, keys.BLOCK_LARGEST)))
