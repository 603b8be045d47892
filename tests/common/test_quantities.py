import re

import pytest

from energy_profiler import ProfileError
from energy_profiler.common.quantities import parse_quantity


@pytest.mark.parametrize(
    ("text", "unit", "amount"),
    [
        ("2 mins", "second", 120),
        ("3 msec", "second", 0.003),
        ("2 days", "second", 172_800),
        ("1 megajoule", "joule", 1e6),
        ("2mWh", "joule", 7.2),
        ("2000mAh", "coulomb", 7200),
        ("3 mJ/s", "watt", 0.003),
        ("5mHz", "hertz", 0.005),
        ("6/min", "hertz", 0.1),
        ("2Mbps", "bits_a_second", 2e6),
        ("2 kB/s", "bits_a_second", 16_000),
        ("2 kbit/s", "bits_a_second", 2000),
        ("16 kbit", "byte", 2000),
        ("1.5 GiB", "byte", 3 * 2**29),
        ("3 Mparams", "count", 3e6),
    ],
)
def test_spellings(text, unit, amount):
    assert parse_quantity(text, unit) == pytest.approx(amount)


@pytest.mark.parametrize(
    ("slip", "unit", "meant"),
    [
        *((slip, "second", "20ms") for slip in ("20Ms", "20MS", "20mS")),
        ("20 Msec", "second", "20 msec"),
        ("1MJ", "joule", "1mJ"),
        ("1PJ", "joule", "1pJ"),
        ("740MWh", "joule", "740mWh"),
        ("2000MAh", "coulomb", "2000mAh"),
        ("2000mah", "coulomb", "2000mAh"),
        ("30MW", "watt", "30mW"),
        ("3MJ/s", "watt", "3mJ/s"),
        ("3MA", "ampere", "3mA"),
        ("3300MV", "volt", "3300mV"),
        ("5MHz", "hertz", "5mHz"),
        ("1/Ms", "hertz", "1/ms"),
        ("2mbps", "bits_a_second", "2Mbps"),
        ("2mbit/s", "bits_a_second", "2Mbit/s"),
        ("2mb", "byte", "2MB"),
        ("2mib", "byte", "2MiB"),
        ("30m", "count", "30M"),
    ],
)
def test_a_slip_is_refused_with_its_spelling(slip, unit, meant):
    with pytest.raises(ProfileError, match=re.escape(f"did you mean {meant}?")):
        parse_quantity(slip, unit)
