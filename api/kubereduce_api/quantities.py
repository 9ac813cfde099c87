"""Kubernetes quantities, such as 64Mi or 500m, without importing the Kubernetes client."""

import re
from decimal import Decimal

QUANTITY_PATTERN = r"^([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:([KMGTPE]i|[mkMGTPE])|[eE]([+-]?[0-9]{1,2}))?$"

_FACTORS: dict[str, Decimal] = {
    "": Decimal(1),
    "m": Decimal("0.001"),
    **{unit: Decimal(1000**power) for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Decimal(1024**power) for power, unit in enumerate("KMGTPE", 1)},
}


def parse_quantity(quantity: int | float | str) -> Decimal:
    match = re.fullmatch(QUANTITY_PATTERN, str(quantity))
    if not match:
        raise ValueError(f"{quantity!r} is not a quantity: write a plain number, or one such as 64Mi, 2Gi or 500m")
    number, unit, exponent = match.groups()
    return Decimal(number).scaleb(int(exponent or 0)) * _FACTORS[unit or ""]


def parse_bytes(quantity: int | str) -> int:
    return int(parse_quantity(quantity))
