"""Arithmetic between a page's amounts, which distinguishes a final total from an intermediate or misread one."""

import re
from collections.abc import Iterator
from decimal import Decimal
from itertools import pairwise, product
from typing import NamedTuple

from grcnn.ocr.fields.candidates import Region, Rows

_AMOUNT = re.compile(r"\d+(?:[.,']\d{3})*[.,]\d\d")
_MAX_ADJUSTMENT_COUNT = 2
_MAX_PAYMENT_DISTANCE = 8  # rows with an amount
_ROUNDING_STEP = Decimal("0.05")


class RowAmount(NamedTuple):
    region: Region
    value: Decimal  # without its sign


class PageAmounts:
    """The amounts with two decimals. `column` has the last one of each row, which alone takes part in sums."""

    def __init__(self, rows: Rows) -> None:
        self._amounts = [
            RowAmount(Region(row_index, index, index + 1), Decimal(re.sub(r"\D", "", token.text)).scaleb(-2))
            for row_index, row in enumerate(rows)
            for index, token in enumerate(row)
            if _AMOUNT.fullmatch(token.text)
        ]
        self.column = list({amount.region.row: amount for amount in self._amounts}.values())

    def count_elsewhere(self, region: Region, value: Decimal) -> int:
        return sum(amount.value == value and not amount.region.overlaps(region) for amount in self._amounts)

    def has_amount(self, row: int) -> bool:
        return any(amount.region.row == row for amount in self.column)

    def is_sum(self, row: int, value: Decimal) -> bool:
        """Whether the amounts just above `row` add up or round to `value`, as a subtotal and its tax do."""
        above = [amount.value for amount in self.column if amount.region.row < row and amount.value]
        sums = (total for count in range(2, min(len(above), 4) + 1) for total in _list_sums(above[-count:]))
        return value in sums or any(is_rounded(value, exact) for exact in above[-2:])

    def is_paid(self, row: int, value: Decimal, total_rows: set[int]) -> bool:
        """Whether a payment below `row`, less the change after it, is `value`. `total_rows` are no payments."""
        return any(
            payment.value - change.value == value and payment.region.row not in total_rows
            for payment, change in pairwise(self._list_below(row)[:_MAX_PAYMENT_DISTANCE])
        )

    def iter_adjusted(self, row: int, value: Decimal) -> Iterator[RowAmount]:
        """The running totals below `row`: each is the previous one, rounded or with the amounts between the two."""
        terms = [value]
        for amount in self._list_below(row):
            if not amount.value or amount.value == terms[0]:
                continue
            if is_rounded(amount.value, terms[0]) or amount.value in _list_sums(terms):
                yield amount
                terms.clear()
            elif len(terms) > _MAX_ADJUSTMENT_COUNT:
                return
            terms.append(amount.value)

    def _list_below(self, row: int) -> list[RowAmount]:
        return [amount for amount in self.column if amount.region.row > row]


def is_rounded(value: Decimal, exact: Decimal) -> bool:
    """Whether `value` is `exact` after cash rounding."""
    return bool(exact % _ROUNDING_STEP) and not value % _ROUNDING_STEP and abs(value - exact) < 2 * _ROUNDING_STEP


def _list_sums(terms: list[Decimal]) -> list[Decimal]:
    """The first term, with each of the others added or subtracted: receipts often print no sign."""
    return [sum(signed, terms[0]) for signed in product(*((term, -term) for term in terms[1:]))]
