"""Changes to a sensor's settings that name only what differs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter, ValidationError

from nowlab.conversion.tag_names import tag_key
from nowlab.errors import InvalidError
from nowlab.messages.base import Word
from nowlab.messages.settings_files import without_sensor_state

SHOWN_INPUTS = 60
_PAIR = TypeAdapter(tuple[Word, Word])


def changed_settings(
    before: Mapping[str, Any], changes: Mapping[str, Any], renames: Sequence[str] = ()
) -> dict[str, Any]:
    """Applies changes to a sensor's settings, and returns the result as JSON values.

    A list under `inputs` replaces all inputs, and an input given as a bare name keeps its settings.
    An object under `inputs` changes only the given keys of the named inputs: it adds an input that
    has a formula, a sensor or a kind, and null removes an input. `bias`, `tank` and a `target` with
    no name likewise change only the keys given.
    """
    after = {**before, **without_sensor_state(changes)}
    known = {_tag_key_of(tag): tag for tag in before.get("inputs", ())}
    pairs = [(tag_key(old), new) for text in renames for old, new in rename_pairs(text)]
    former = {tag_key(new): old for old, new in pairs if old in known}
    if isinstance(inputs := changes.get("inputs"), dict):
        after["inputs"] = _changed_inputs(known, former, inputs)
    elif isinstance(inputs, list):
        after["inputs"] = [_with_earlier_settings(known, former, tag) for tag in inputs]
    for key in ("bias", "tank"):
        if isinstance(changes.get(key), dict):
            after[key] = {**(before.get(key) or {}), **changes[key]}
    target, had = changes.get("target"), before.get("target")
    if had and isinstance(target, dict) and "name" not in target:
        after["target"] = _with_fields(had, target)
    return after


def named_target(changes: Mapping[str, Any]) -> str | None:
    """Returns the target's name in these settings, or None if they name no target."""
    target = changes.get("target")
    name = target.get("name") if isinstance(target, dict) else target
    return str(name) if name else None


def rename_pairs(text: str) -> list[tuple[str, str]]:
    """Returns each (old, new) that a rename can mean: `["old", "new"]`, or `old:new`.

    Names may contain colons, so the second form can be split in several ways.
    """
    with suppress(ValidationError):
        return [_PAIR.validate_json(text)]
    pairs = []
    for at in (at for at, letter in enumerate(text) if letter == ":"):
        with suppress(ValidationError):
            pairs.append(_PAIR.validate_python((text[:at], text[at + 1 :])))
    return pairs


def _tag_key_of(tag: str | dict[str, Any]) -> str:
    """Returns the case-insensitive key of a tag, given as a name or as a dict of settings."""
    return tag_key(tag if isinstance(tag, str) else tag["name"])


def _with_earlier_settings(known: dict[str, Any], former: dict[str, str], tag: Any) -> Any:
    """Returns an input's earlier settings if `tag` is just its name, and else `tag` unchanged.

    `known` has the earlier inputs by lookup key, and `former` the old key of each renamed input.
    """
    had = (
        known.get(former.get(_tag_key_of(tag), _tag_key_of(tag))) if isinstance(tag, str) else None
    )
    return had | {"name": tag} if isinstance(had, dict) else tag


def _changed_inputs(
    known: dict[str, Any], former: dict[str, str], changes: dict[str, Any]
) -> list[Any]:
    """Returns the list of inputs after `changes`, which alter, add or remove inputs by name.

    `known` has the earlier inputs by key, and `former` the old key of each renamed input.
    """
    tags = dict(known)
    for name, fields in changes.items():
        key = former.get(tag_key(name), tag_key(name))
        if fields is None:
            tags.pop(key, None)
            continue
        if isinstance(fields, dict) and any(map(fields.get, ("formula", "sensor", "kind"))):
            tags.setdefault(key, name)
        if key not in tags:
            names = [tag if isinstance(tag, str) else tag["name"] for tag in known.values()]
            hint = f"They are: {', '.join(names[:SHOWN_INPUTS])}" if names else "List them first"
            raise InvalidError(f"{name!r} is not among the inputs. {hint}.", "inputs")
        if not isinstance(fields, dict) or "name" in fields:
            message = f'Give {name!r} an object of settings, such as {{"gain": [0.5, 2]}}.'
            raise InvalidError(message, "inputs")
        tags[key] = _with_fields(tags[key], fields)
    return list(tags.values())


def _with_fields(tag: str | dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """Returns a tag's settings with these fields changed. None resets a field to its default."""
    had = {"name": tag} if isinstance(tag, str) else tag
    return {field: value for field, value in (had | fields).items() if value is not None}
