"""Settings as they are kept in files: what was shown can be sent back."""

import hashlib
import json
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from nowlab.limits import MAX_SITE_ENTRIES
from nowlab.messages.assets import AssetSettings, AssetView
from nowlab.messages.base import Message, Name
from nowlab.messages.sensor_views import SensorView
from nowlab.messages.sensors import SensorSettings

ABSENT = "none"  # the digest of a sensor or an asset that does not exist

_SENSOR_STATE = SensorView.model_fields.keys() - SensorSettings.model_fields.keys()
_ASSET_STATE = AssetView.model_fields.keys() - AssetSettings.model_fields.keys()


def _without(keys: set[str], document: Any) -> Any:
    """Returns a mapping without these keys, and any other value unchanged."""
    if not isinstance(document, Mapping):
        return document
    return {key: value for key, value in document.items() if key not in keys}


# These drop the name, the counts and the rest that is shown beside the settings, and no other key.
without_sensor_state = partial(_without, _SENSOR_STATE)
without_asset_state = partial(_without, _ASSET_STATE)
SensorDocument = Annotated[SensorSettings, BeforeValidator(without_sensor_state)]
AssetDocument = Annotated[AssetSettings, BeforeValidator(without_asset_state)]


def is_complete(document: Mapping[str, Any]) -> bool:
    """Returns whether a document has every sensor setting that the API never omits.

    Such a document replaces all of a sensor's settings, and is not merged into them.
    """
    fields = SensorSettings.model_fields
    return all(name in document for name, field in fields.items() if field.exclude_if is None)


def digest_of(settings: BaseModel | None) -> str:
    """Returns a short hash of the settings, or ABSENT for none."""
    if settings is None:
        return ABSENT
    text = json.dumps(settings.model_dump(mode="json"), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


class NewName(Message):
    model_config = ConfigDict(json_schema_extra={"examples": [{"name": "debutanizer"}]})

    name: Name


class SiteSettings(Message):
    """Assets and sensors by name."""

    model_config = ConfigDict(
        json_schema_extra={
            "examples": [{"sensors": {"top": {"inputs": ["TI101"], "target": "pentane"}}}]
        }
    )

    assets: dict[Name, AssetDocument] = Field({}, max_length=MAX_SITE_ENTRIES)
    sensors: dict[Name, SensorDocument] = Field({}, max_length=MAX_SITE_ENTRIES)
