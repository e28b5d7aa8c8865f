"""Parses dates, and decides whether a column writes the day or the month first."""

import re
from collections.abc import Collection, Sequence
from datetime import date
from functools import lru_cache

import numpy as np

from nowlab.files.table import FileError
from nowlab.files.vocabulary import NamePatterns

ORDERS = ("dmy", "mdy", "ymd")
ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
Days = dict[str, int]  # order -> days since 1970, for each order in which a text is a date

_MONTHS = [
    NamePatterns(spellings)
    for spellings in (
        "jan(uary?|v|vier|eiro|uari)? ene(ro)? gen(naio)? янв.*",
        "feb(ruar[yi]?|rero|braio)? fev(r|rier|ereiro)? фев.*",
        "mar(ch|z|s|zo|co)? mrz mrt maart мар.*",
        "apr(il|ile)? avr(il)? abr(il)? апр.*",
        "ma[yi]o? mag(gio)? mei ма[йя]",
        "jun(e|i|io|ho)? juin giu(gno)? июн.*",
        "jul(y|i|io|ho)? juil(let)? lug(lio)? июл.*",
        "aug(ust|ustus)? aout ago(sto)? авг.*",
        "sep(t|tember|tembre|tiembre)? set(tembre|embro)? сен.*",
        "o[ck]t(ober|obre|ubre)? ott(obre)? out(ubro)? окт.*",
        "nov(ember|embre|iembre|embro)? ноя.*",
        "de[cz](ember|embre|embro)? dic(iembre|embre)? дек.*",
    )
]
_FILLER = NamePatterns(
    "(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)? st nd rd th de of at t"
)
_UNIT_SIGNS = re.compile("[年月日년월일]")


@lru_cache(maxsize=4096)
def parse_date(text: str) -> Days:
    """Returns the text's day number under each date order that fits it."""
    if len(text) > 40 or re.search(r"[^\w\s.,/-]", text):
        return {}
    text = re.sub(r"^((?:19|20)[0-9]{2})([0-9]{2})([0-9]{2})$", r"\1-\2-\3", text)
    tokens = re.findall(r"[0-9]+|[^\W0-9_]+", _UNIT_SIGNS.sub(" ", text))
    numbers = [token for token in tokens if token.isascii() and token.isdigit()]
    if len(numbers) not in (2, 3):
        return {}
    words = [token for token in tokens if token not in numbers and token not in _FILLER]
    if len(numbers) + len(words) != 3:
        return {}
    for word in words:
        numbers.insert(1, next((str(at) for at, one in enumerate(_MONTHS, 1) if word in one), "0"))
    first, second, third = numbers
    days = {
        "dmy": _day(third, second, first),
        "mdy": _day(third, first, second),
        "ymd": _day(first, second, third),
    }
    if len(first) == 4 or words:  # 11-Sep-19 is as PI and Excel write it
        days = dict.fromkeys(ORDERS, days["ymd" if len(first) == 4 else "dmy"])
    return {order: day for order, day in days.items() if day is not None}


def _day(year: str, month: str, day: str) -> int | None:
    """Returns a date as days since 1970, or None if it is no date from 1950 to 2099."""
    if len(year) not in (2, 4) or len(month) > 2 or len(day) > 2:
        return None
    number = int(year) if len(year) == 4 else 1970 + (int(year) - 70) % 100
    try:
        days = (date(number, int(month), int(day)) - date(1970, 1, 1)).days
    except ValueError:
        return None
    return days if 1950 <= number < 2100 else None  # beyond lie placeholders such as 1900-01-01


class DistinctDates:
    """Infers a column's date order from its distinct date texts."""

    def __init__(self, texts: Sequence[str], lines: Sequence[int]) -> None:
        self.days = [parse_date(text) for text in texts]
        self._ambiguous = [  # those for which the date order matters
            (days, text, line)
            for days, text, line in zip(self.days, texts, lines, strict=True)
            if days and (len(days) < len(ORDERS) or len(set(days.values())) > 1)
        ]

    def possible_orders(self) -> list[str]:
        """Returns the date orders, such as "dmy", under which all the dates make sense."""
        orders = [order for order in ORDERS if all(order in days for days, _, _ in self._ambiguous)]
        if "ymd" in orders:  # mistaking the day for a two-digit year puts the rows years apart
            orders = [order for order in orders if not self._years_apart(order)] or orders
        dotted = self._ambiguous and all("." in text for _, text, _ in self._ambiguous)
        if dotted and "dmy" in orders:
            return ["dmy"]  # no country writes month.day.year with points
        return orders

    def _years_apart(self, order: str) -> bool:
        distinct = np.unique([days[order] for days, _, _ in self._ambiguous])
        return len(distinct) > 1 and bool(np.median(np.diff(distinct)) > 300)

    def order(self, chosen: str | None, elsewhere: Collection[str]) -> str | None:
        """Returns the date order, or None if it makes no difference. Raises if it is ambiguous.

        `chosen` is the caller's option. `elsewhere` holds the orders that other columns prove.
        """
        if not self._ambiguous:
            return None
        if chosen:
            self._require_valid(chosen)
            return chosen
        orders = self.possible_orders()
        if not orders:
            self._require_valid(max(ORDERS, key=lambda o: sum(o in days for days in self.days)))
        orders = [order for order in orders if order in elsewhere] or orders
        for days, text, line in self._ambiguous:
            if len({days[order] for order in orders}) > 1:
                ways = " or ".join(f"{o} for {np.datetime64(days[o], 'D')}" for o in orders)
                raise FileError(
                    f"Line {line}: the date {text!r} can be read in more than one way. "
                    f"Set date_order to {ways}.",
                    "date_order",
                )
        return orders[0]

    def _require_valid(self, order: str) -> None:
        """Raises FileError if a date is impossible in this order, such as "mdy"."""
        for days, text, line in self._ambiguous:
            if order not in days:
                others = " or ".join(self.possible_orders())
                advice = (
                    f"Set date_order to {others}." if others else "Write all dates in one order."
                )
                problem = f"Line {line}: {text!r} is no date when read {ORDER_NAMES[order]}."
                raise FileError(f"{problem} {advice}", "date_order" if others else None)
