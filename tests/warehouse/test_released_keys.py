from tests.warehouse.released_keys import released_keys, todays_keys


def test_a_value_that_a_cast_kept_whole_has_its_released_key(each_shop):
    assert todays_keys(each_shop) == released_keys(each_shop.warehouse.kind)
