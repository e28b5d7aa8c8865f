"""The reading options of a separate lab file: `--lab-sheet` beside `--sheet`, and so on."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field, create_model

from nowlab.errors import InvalidError
from nowlab.messages.base import parse_item
from nowlab.messages.files import FileQuery

_PREFIX = "lab_"


def option_name(field: str | None) -> str | None:
    """Returns the command-line option for an error's field, or None if it is no reading option."""
    name = (field or "").replace("lab_reading.", _PREFIX)
    known = name.removeprefix(_PREFIX) in FileQuery.model_fields or name == "replace"
    return f"--{name.replace('_', '-')}" if known else None


_FIELDS: dict[str, Any] = {
    _PREFIX + name: (
        str | None,
        Field(None, description=f"{option_name(name)} for --labels alone."),
    )
    for name in FileQuery.model_fields
}
if TYPE_CHECKING:

    class LabOptions(BaseModel): ...

else:
    LabOptions = create_model("LabOptions", **_FIELDS)


def own_reading(options: BaseModel) -> FileQuery | None:
    """Returns the reading options that were given for the lab file alone, or None.

    An empty value, as in --lab-sheet "", stops the lab file from inheriting the history file's
    option.
    """
    given = {
        name.removeprefix(_PREFIX): getattr(options, name) or None
        for name in options.model_fields_set & _FIELDS.keys()
    }
    try:
        return parse_item(FileQuery, given) if given else None
    except InvalidError as error:
        raise InvalidError(_PREFIX + error.detail, f"lab_reading.{error.field}") from None
