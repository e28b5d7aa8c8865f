"""Applies quality and qualifier columns to the readings that they describe."""

import re
from itertools import compress

import numpy as np

from nowlab.files import vocabulary as names
from nowlab.files.reshape.parsing import ParsedFile, listed_in
from nowlab.files.table import FileError
from nowlab.files.values.numbers import ABOVE, BELOW, BLANK, NUMBER, WORD, NumberCells

_SIGNS = {BELOW: "[<≤].*|lt|uj?|nd|bdl|lo[dq]", ABOVE: "[>≥].*|gt", NUMBER: "=*|-|eq"}


def apply_flags(file: ParsedFile, cells: NumberCells) -> None:
    """Marks readings of bad quality as bad, and those beside "<" or ">" as censored, in place."""
    for at in file.layout.columns_of(cells.column, "qualifier"):
        (signs,), plain = file.read_words([at]), cells.kinds == NUMBER
        found = [[re.fullmatch(one, s.lower()) for s in signs.labels] for one in _SIGNS.values()]
        fits = np.array(found, np.bool_)
        cells.kinds[plain] = np.select(list(fits), list(_SIGNS), NUMBER)[signs.codes[plain]]
        if others := ", ".join(np.array(signs.labels)[~fits.any(axis=0)][:10]):
            file.warn(f"In {file.layout.names[at]!r}, these are not known to be limits: {others}.")
    for at, good in _good_labels(file, cells.column).items():
        words, bad = file.words[at], [False, *(not flag for flag in good[1:])]
        cells.kinds[words.where(bad) & (cells.kinds != BLANK)] = WORD
        if refused := ", ".join(list(compress(words.labels, bad))[:20]):
            file.understood.append(f"In {file.layout.names[at]!r}, these mean bad: {refused}.")


def require_good_codes(file: ParsedFile, option: str) -> None:
    """Refuses a `good_quality` option that matches no column or no cell."""
    if not (columns := file.read_words(file.layout.columns("quality"))):
        message = f"No column is known to hold quality codes. Set good_quality to Flag={option},"
        raise FileError(f"{message} if Flag is that column.", "good_quality")
    codes = sorted({label for one in columns for label in one.labels[1:]})
    blank = any((one.codes == 0).any() for one in columns)
    if codes and not blank and not any(listed_in(option.rpartition("=")[2], codes)):
        raise _ask(f"No reading has the quality {option}.", codes)


def _ask(problem: str, codes: list[str]) -> FileError:
    advice = f"Set good_quality to those that mean good, out of: {', '.join(codes[:10])}."
    return FileError(f"{problem} {advice}", "good_quality")


def _good_labels(file: ParsedFile, value: int) -> dict[int, list[bool]]:
    """Returns which labels mean good, in each quality column of a value."""
    layout, columns = file.layout, file.layout.columns_of(value, "quality")
    labels = {at: one.labels for at, one in zip(columns, file.read_words(columns), strict=True)}
    name, _, codes = (file.options.good_quality or "").rpartition("=")
    coded = [at for at in columns if layout.given.get(at) == "good_quality"]
    coded += [at for at in columns if codes and not name and any(listed_in(codes, labels[at]))]
    good = {
        at: listed_in(codes, labels[at]) if at in coded else _kept_labels(file, at)
        for at in columns
    }
    in_words = any(label in names.GOOD for at in columns if good[at] for label in labels[at])
    for at in (at for at in columns if not good[at]):
        if coded or in_words:  # another column says the same
            layout.roles[at], layout.given[at] = "unused", ""
        elif codes and not name:
            good[at] = listed_in(codes, labels[at])
        else:
            raise _ask(f"Systems differ on the codes in {layout.names[at]!r}.", labels[at][1:])
    return {at: flags for at, flags in good.items() if flags}


def _kept_labels(file: ParsedFile, column: int) -> list[bool]:
    """Tells for each quality label if its readings are kept, or [] if unsure. Warns of odd ones."""
    layout, words, title = file.layout, file.words[column], file.layout.titles[column]
    parts = [[label, *re.split(r"[,;|/+()]| - ", label)] for label in words.labels]
    bad = np.array([any(part in names.BAD for part in own) for own in parts])
    good = np.array([any(part in names.GOOD for part in own) for own in parts]) & ~bad
    numbers = any(re.fullmatch(r"-?[\d.,]+ ?%?|0x\w+", label) for label in words.labels)
    blanks, flags = not words.codes.all(), any(listed_in("true,false,yes,no", words.labels))
    told = column in layout.given and not names.mentions(title, names.QUALITY)
    if names.mentions(title, names.QUESTIONABLE) or layout.called("Millitm"):  # or FactoryTalk's
        return listed_in("0,false,no", words.labels)
    if numbers and title in names.OPC_QUALITY:
        return list(good | listed_in(">191", words.labels))
    if numbers and (names.mentions(title, names.SHARE_GOOD) or layout.called("VarName")):  # WinCC's
        in_percent = any(listed_in(">10", words.labels))
        return listed_in(">75" if in_percent else "1", words.labels)
    if told and blanks and not (numbers or good.any()):  # it is filled where something is wrong
        return list(good)
    if (numbers and len(parts) > 2) or (told and flags):
        return []
    own = sum(column in layout.beside.get(at, ()) for at in range(column - 2, column + 3)) < 2
    if own and any(label.lower().startswith("good") for label in words.labels):
        return list(good | [label in names.OUT_OF_SPEC for label in words.labels])
    unknown = list(compress(words.labels, ~(good | bad)))[1:]
    if unknown and len(unknown) + good.sum() + blanks > 1:
        problem = f"{unknown[0]!r} in {layout.names[column]!r} is not known to be bad, and is kept."
        file.warn(str(_ask(problem, words.labels[1:])))
    return list(~bad)
