from datetime import timedelta

import pytest

from evocnn import InputError
from evocnn.units import format_count, parse_byte_size, parse_count, parse_duration


@pytest.mark.parametrize(
    "value", ["90s", "1.5m", "1m30s", " 1 Min 30 SEC ", "90", 90, timedelta(seconds=90)]
)
def test_parse_duration(value):
    assert parse_duration(value) == 90


@pytest.mark.parametrize(
    "value", ["", "0s", "-5m", "5ms", "1h30", "1,5m", "nan", float("inf"), "m"]
)
def test_parse_duration_rejects_invalid_values(value):
    with pytest.raises(InputError):
        parse_duration(value)


@pytest.mark.parametrize("value", ["1.1M", "1100k", "1100K", "1.1e6", 1_100_000, 1.1e6])
def test_parse_count(value):
    assert parse_count(value, "MACs") == 1_100_000


@pytest.mark.parametrize("value", ["", "0", "-3", "2.5", "1,500", "many", "1e99"])
def test_parse_count_rejects_invalid_values(value):
    with pytest.raises(InputError):
        parse_count(value, "MACs")


@pytest.mark.parametrize("value", ["64KiB", "65.536 kB", "65536", "65536 bytes", 65_536])
def test_parse_byte_size(value):
    assert parse_byte_size(value, "Bytes") == 65_536


def test_format_count_rounds_before_selecting_the_prefix():
    assert list(map(format_count, (0, 999, 74_194, 999_999))) == ["0", "999", "74.2k", "1M"]
