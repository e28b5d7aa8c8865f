"""Field types and batch handling that all messages share."""

from datetime import datetime, timedelta
from itertools import islice, pairwise
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    StringConstraints,
    ValidationError,
    WithJsonSchema,
)

from nowlab.conversion.times import format_duration, format_shift, parse_duration, parse_shift
from nowlab.errors import InvalidError
from nowlab_models.method_names import canonical_name


class Message(BaseModel):
    """A mistyped key must fail, not be ignored."""

    model_config = ConfigDict(extra="forbid")


def _iso_time(value: Any) -> datetime:
    """Parses ISO 8601 text into a datetime, and passes a datetime through. Else it raises."""
    if isinstance(value, datetime):
        return value
    try:
        return datetime.fromisoformat(value.strip())
    except (AttributeError, ValueError):
        raise ValueError("this is not a time; write one like 2026-03-01 08:00 (ISO 8601)") from None


def _duration(value: Any) -> timedelta:
    """Parses a duration, which is text with its unit or a JSON number of seconds."""
    if isinstance(value, timedelta):
        return value
    return parse_duration(f"{value}s" if type(value) in (int, float) else str(value))


def _as_seconds(value: Any) -> Any:
    """Appends "s" to text that is a bare number, so that it parses as a duration in seconds."""
    return f"{value}s" if isinstance(value, str) and value.replace(".", "", 1).isdigit() else value


def _id_text(value: Any) -> Any:
    """Turns an id that was sent as an integer into text, and leaves other values unchanged."""
    return str(value) if type(value) is int else value


def _not_dots(name: str) -> str:
    """Returns the name, or raises if it consists only of dots."""
    if not name.strip("."):
        raise ValueError("a name needs more than dots")
    return name


def _under_canonical_names(params: dict[str, Any]) -> dict[str, Any]:
    """Returns the params with each nested method's key renamed to the method's canonical name.

    Raises if two keys name the same method.
    """
    named: dict[str, Any] = {}
    for key, value in params.items():
        if (name := canonical_name(key) if isinstance(value, dict) else key) in named:
            raise ValueError(f"{name} is named twice")
        named[name] = value
    return named


def omitted_if_empty(default: Any = None, **details: Any) -> Any:
    """Declares a field that is left out of an answer when it is None or an empty list."""
    return Field(default, exclude_if=lambda value: value in (None, []), **details)


_PRINTABLE = r"^[^\x00-\x1f\x7f]*$"
Time = Annotated[datetime, BeforeValidator(_iso_time)]
Duration = Annotated[
    timedelta,
    BeforeValidator(_duration),
    PlainSerializer(format_duration, when_used="json"),
    WithJsonSchema({"type": ["string", "number"], "examples": ["30min", "4h"]}),
]
SignedDuration = Annotated[
    timedelta,
    BeforeValidator(lambda one: one if isinstance(one, timedelta) else parse_shift(str(one))),
    PlainSerializer(format_shift, when_used="json"),
    WithJsonSchema({"type": "string", "examples": ["3h", "-30min"]}),
]
Span = Annotated[Duration, BeforeValidator(_as_seconds)]  # to look at; programs work it out
Number = Annotated[float, Field(allow_inf_nan=False, ge=-1e100, le=1e100)]
ShortText = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=256, pattern=_PRINTABLE)
]
Word = Annotated[ShortText, StringConstraints(min_length=1)]
MethodName = Annotated[Word, AfterValidator(canonical_name)]
MethodParams = Annotated[
    dict[Word, Any], Field(max_length=50), AfterValidator(_under_canonical_names)
]
Id = Annotated[Word, BeforeValidator(_id_text)]
BatchId = Annotated[ShortText, BeforeValidator(_id_text)]
Note = Annotated[str, StringConstraints(max_length=2000, pattern=r"^[^\x00]*$")]
# It stands in URL paths.
Name = Annotated[
    str,
    StringConstraints(min_length=1, max_length=100, pattern=r"^[^\x00-\x1f\x7f/\\]*$"),
    AfterValidator(_not_dots),
]


class Rejection(BaseModel):
    """A bad item of a batch."""

    index: int
    field: str | None
    detail: str


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    field: str | None = omitted_if_empty()
    errors: list[Rejection] = omitted_if_empty([])


Item = TypeVar("Item", bound=BaseModel)
_MANY_KEYS = 10


def parse_item(kind: type[Item], item: Any) -> Item:
    """Validates JSON values as a `kind` of message. Raises InvalidError with a plain sentence."""
    if isinstance(item, dict) and len(item) > _MANY_KEYS:
        # Each unknown key costs an error of a hundred times its size, and a few say enough.
        fields = kind.model_fields
        unknown = islice((key for key in item if key not in fields), 5)
        item = {key: item[key] for key in (*fields, *unknown) if key in item}
    try:
        return kind.model_validate(item)
    except ValidationError as error:
        raise describe(error.errors(), item) from None


def describe(errors: Any, given: Any = None) -> InvalidError:
    """Turns pydantic's errors into an InvalidError with a sentence for each of the first five.

    `given` is the input that failed. It is used to name a tag in the path, in place of its index.
    """
    field = ".".join(str(part)[:60] for part in errors[0]["loc"])
    return InvalidError("; ".join(_sentence(error, given) for error in errors[:5]), field or None)


_TAG_LISTS = ("inputs", "analysers", "tags")
_FORMS = ("object", "name", "formula", "range", "grades", "number")  # of settings that have several


def _sentence(error: Any, given: Any) -> str:
    """Words a validation error as "path: advice".

    The path is as a person would write it: inputs.ratio.formula, not inputs.2.object.formula.
    """
    path, parts = [], list(error["loc"])
    lacking = [str(parts.pop())] if parts and error["type"] == "missing" else []
    for above, part in pairwise([None, *parts]):
        shown = str(part)[:60]
        if isinstance(given, list) and isinstance(part, int) and part < len(given):
            given = given[part]
            name = given.get("name") if isinstance(given, dict) else None
            if above in _TAG_LISTS and isinstance(name, str) and name.isprintable():
                shown = name.strip()[:256] or shown
        elif isinstance(given, dict) and part in given:
            given = given[part]
        elif given is not None and part in _FORMS:
            continue
        path.append(shown)
    if not error["loc"] and error["type"] == "value_error":
        return _advice(error)  # it names the settings that it concerns
    return f"{'.'.join(path + lacking) or 'body'}: {_advice(error)}"


# In words that suit a person at a form as well as a programmer.
_ADVICE = {
    "extra_forbidden": "unknown key; remove it, or check its spelling in /docs",
    "string_pattern_mismatch": "it holds a control character, or a slash where a name cannot "
    "have one",
    "missing": "this is required",
    "string_too_short": "this cannot be empty",
    "string_too_long": "use at most {max_length} characters",
    "too_short": "give at least {min_length}",
    "too_long": "give at most {max_length}",
    "string_type": "this must be text",
    "float_type": "this must be a number",
    "float_parsing": "this must be a number, such as -1.5",
    "finite_number": "this must be a finite number",
    "int_type": "this must be a whole number",
    "int_parsing": "this must be a whole number",
    "int_from_float": "this must be a whole number",
    "greater_than": "this must be above {gt}",
    "greater_than_equal": "this must be at least {ge}",
    "less_than": "this must be below {lt}",
    "less_than_equal": "this must be at most {le}",
    "literal_error": "this must be {expected}",
    "enum": "this must be {expected}",
}


def _advice(error: Any) -> str:
    """Returns plain words for one pydantic error, from _ADVICE or else from its own message."""
    if error["type"] in _ADVICE:
        return _ADVICE[error["type"]].format_map(error.get("ctx", {}))
    return str(error["msg"]).removeprefix("Value error, ")


class AllRejectedError(InvalidError):
    """A batch with no good item."""

    def __init__(self, rejected: list[Rejection], list_name: str) -> None:
        """Builds the message and field from the first rejection, and keeps all the rejections."""
        first = rejected[0]
        field = ".".join(filter(None, [list_name, str(first.index), first.field]))
        super().__init__(f"Nothing was stored. {list_name}[{first.index}]: {first.detail}", field)
        self.rejected = rejected


class ConditionalQuery(Message):
    based_on: str | None = Field(None, max_length=64, description="As `If-Match`.")
