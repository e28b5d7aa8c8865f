"""Lists what differs between two settings. It knows no setting by name, only their shapes."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from nowlab.conversion.tag_names import tag_key
from nowlab.conversion.times import format_duration
from nowlab.messages.change_reports import SettingChange

Renamed = Mapping[str, str]  # the key of each former name, with that of the present one


def differences(
    old: BaseModel | None, new: BaseModel, renamed: Renamed | None = None
) -> list[SettingChange]:
    """Lists the settings that differ, or with no `old`, the settings that are not the default."""
    if old is None:
        given = new.model_dump(mode="json", exclude_defaults=True)
        return [SettingChange(setting=key, old=None, new=value) for key, value in given.items()]
    return list(_compare((), old, new, renamed or {}))


def _compare(
    path: tuple[str, ...], old: Any, new: Any, renamed: Renamed
) -> Iterator[SettingChange]:
    """Yields the differences between two values at `path`, matching list items by name."""
    old, new = _expand_bare_name(old, new), _expand_bare_name(new, old)
    if old == new:
        return
    if isinstance(old, BaseModel) and type(old) is type(new):
        yield from _compare_entries(path, dict(old), dict(new), renamed)
    elif isinstance(old, dict) and isinstance(new, dict):
        yield from _compare_entries(path, old, new, renamed)
    elif (before := _by_name(old)) is not None and (after := _by_name(new)) is not None:
        moved = {key: to for key, to in renamed.items() if key in before and to in after}
        before = {moved.get(key, key): item for key, item in before.items()}
        for key, item in (before | after).items():
            was, now = before.get(key), after.get(key)
            own = (*path, _name_of(item))
            bare = isinstance(was, str) and isinstance(now, str)
            yield from _compare((*own, "name") if bare else own, was, now, renamed)
        if [key for key in before if key in after] != [key for key in after if key in before]:
            names = ([_name_of(item) for item in items] for items in (old, new))
            yield _setting_change(path, *names)
    else:
        yield _setting_change(path, old, new)


def _compare_entries(
    path: tuple[str, ...], old: Mapping[Any, Any], new: Mapping[Any, Any], renamed: Renamed
) -> Iterator[SettingChange]:
    """Yields the differences between two mappings, key by key. A missing key counts as None."""
    for key in {**old, **new}:
        yield from _compare((*path, str(key)), old.get(key), new.get(key), renamed)


def _expand_bare_name(value: Any, other: Any) -> Any:
    """Expands a bare name such as "TI101" to an object of `other`'s class, for comparing the two.

    Any other `value` is returned as it is, and so is a name if `other` is no model with a `name`.
    """
    if isinstance(value, str) and isinstance(other, BaseModel) and hasattr(other, "name"):
        return other.model_construct(name=value)
    return value


def _by_name(items: Any) -> dict[str, Any] | None:
    """Maps a list's items by normalised name. Returns None unless all have distinct names."""
    if not isinstance(items, list) or not all(map(_name_of, items)):
        return None
    named = {tag_key(_name_of(item)): item for item in items}
    return named if len(named) == len(items) else None


def _name_of(item: Any) -> str:
    """Returns a string itself, or an object's `name`, or "" if the object has none."""
    return item if isinstance(item, str) else getattr(item, "name", "")


def _setting_change(path: tuple[str, ...], old: Any, new: Any) -> SettingChange:
    """Returns the record of one changed setting, with a dotted path and values as in a file."""
    return SettingChange(setting=".".join(path), old=_as_file_value(old), new=_as_file_value(new))


def _as_file_value(value: Any) -> Any:
    """Returns a value as it would stand in a settings file."""
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_defaults=True)
    if isinstance(value, list | tuple):
        return list(map(_as_file_value, value))
    if isinstance(value, dict):
        return {key: _as_file_value(item) for key, item in value.items()}
    return format_duration(value) if isinstance(value, timedelta) else to_jsonable_python(value)
