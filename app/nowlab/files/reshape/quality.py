"""Quality and qualifier columns, applied to the readings beside them."""

import re

import numpy as np

from nowlab.conversion.tag_names import tag_key
from nowlab.files.layout.roles import FileLayout
from nowlab.files.layout.selectors import code_key, values_of
from nowlab.files.reshape.notes import ReadNotes
from nowlab.files.reshape.parsing import ParsedColumns
from nowlab.files.table import FileError, ReadOptions
from nowlab.files.values.numbers import ABOVE, BELOW, BLANK, NUMBER, WORD, NumberCells
from nowlab.files.vocabulary import QUESTIONABLE, NamePatterns
from nowlab_models.core.arrays import Bools

_GOOD = NamePatterns("good.* ok(0x0+)? true valid gut gültig buen[ao] bon(ne)? хорош.*")
_BAD = NamePatterns(
    ".*bad.* uncertain.* questionable doubtful suspect invalid false error.* stale no(data|tgood) "
    "reject(ed)? cancell?ed void(ed)? retracted "
    "(comm|sensor|device|calc).*fail.* .*timeout "
    "schlecht ungültig unsicher mal[ao] mauvaise? плох.*"
)
_OUT_OF_SPEC = NamePatterns("(outof|off)spec.* oos high low")  # the product is bad, not the reading


def apply_flags(
    readings: NumberCells,
    column: int,
    layout: FileLayout,
    parsed: ParsedColumns,
    options: ReadOptions,
    notes: ReadNotes,
) -> None:
    """In place, mark bad-quality readings as text, and those beside "<" or ">" as censored."""
    if layout.qualifier is not None and (
        layout.tag is not None or abs(layout.qualifier - column) == 1
    ):
        signs = parsed.words[layout.qualifier]
        kinds = [{"<": BELOW, ">": ABOVE}.get(label[:1], NUMBER) for label in signs.labels]
        plain = readings.kinds == NUMBER
        readings.kinds[plain] = np.array(kinds)[signs.codes[plain]]
    if column in layout.quality:
        bad = _bad_rows(layout.quality[column], layout, parsed, options, notes)
        readings.kinds[bad & (readings.kinds != BLANK)] = WORD


def require_good_codes(layout: FileLayout, parsed: ParsedColumns, option: str) -> None:
    """Refuse a `good_quality` that no column or no cell answers to."""
    if not layout.quality:
        raise FileError(
            f"No column is known to hold quality codes. Name it, as in good_quality=Flag={option}.",
            "good_quality",
        )
    codes = {code_key(cell) for at in layout.quality.values() for cell in parsed.words[at].labels}
    if (
        codes.isdisjoint(values_of(option) - {""})
        and len(codes) > 1
        and not any((parsed.words[at].codes == 0).any() for at in layout.quality.values())
    ):
        raise FileError(
            f"No reading has the quality {option}. Set good_quality to those that mean good, "
            f"out of: {', '.join(sorted(codes - {''})[:10])}.",
            "good_quality",
        )


def _bad_rows(
    column: int, layout: FileLayout, parsed: ParsedColumns, options: ReadOptions, notes: ReadNotes
) -> Bools:
    words, title = parsed.words[column], layout.titles[column]
    codes = [code_key(label) for label in words.labels]
    good = _good_codes(codes, title, layout, options)
    if good is None:
        numbers = [at for at, code in enumerate(codes) if re.fullmatch(r"-?\d+|0x\w+", code)]
        if numbers and len(set(codes) - {""}) > 1:
            line = parsed.lines[np.argmax(words.codes == numbers[-1])]
            raise FileError(
                f"Line {line}: {title!r} is {words.labels[numbers[-1]]!r}, and systems differ on "
                "what such codes mean. Set good_quality to those that mean good, out of: "
                f"{', '.join(sorted(set(codes) - {''})[:10])}.",
                "good_quality",
            )
        good = _good_words(codes, speaks_for_row=list(layout.quality.values()).count(column) > 1)
    bad = [bool(code) and code not in good for code in codes]
    refused = ", ".join(label for label, flag in zip(words.labels[:20], bad, strict=False) if flag)
    note = f"{title!r} marks readings as bad by: {refused}." if refused else ""
    note = note or f"Nothing in {title!r} is known to mean bad, so its readings are all kept."
    notes.understood.append(note)
    return np.array(bad)[words.codes]


def _good_codes(
    codes: list[str], title: str, layout: FileLayout, options: ReadOptions
) -> set[str] | None:
    """The good codes, where the caller or the file's format says which they are."""
    if options.good_quality:
        return values_of(options.good_quality)
    partial = any(re.fullmatch(r"[1-9][0-9]?", code) for code in codes)
    if tag_key(title).endswith("confidence") and "100" in codes and not partial:  # in percent
        return {"100"}
    if title in QUESTIONABLE:
        return {"false", "0"}
    if tag_key(title) == "validity" and layout.has("varname"):  # WinCC
        return {"1"}
    if layout.has("millitm"):  # FactoryTalk leaves the status of a good reading blank
        return {"0"}
    if re.sub(r"[\W_]", "", tag_key(title)) in ("opcquality", "dataintegrity"):  # OPC DA
        return {code for code in codes if code in map(str, range(192, 220)) or code in _GOOD}
    return None


def _good_words(codes: list[str], speaks_for_row: bool) -> set[str]:
    """The quality words that mean good.

    If a tag's own column uses "Good", unknown words are bad. Otherwise only known bad words are.
    """
    if not speaks_for_row and any(code.startswith("good") for code in codes):
        return {code for code in codes if code in _GOOD or code in _OUT_OF_SPEC}
    return {code for code in codes if code not in _BAD}
