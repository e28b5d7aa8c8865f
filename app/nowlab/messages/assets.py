"""An asset's settings and state."""

from collections import Counter
from datetime import datetime
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, Tag, model_validator

from nowlab.conversion.tag_names import tag_key
from nowlab.limits import MAX_TAGS_EVER
from nowlab.messages.base import Duration, Message, Word
from nowlab.messages.sensors import Zone
from nowlab.messages.tags import NAME_OR_OBJECT, AssetTag

AssetTagOrName = Annotated[
    Annotated[Word, Tag("name")] | Annotated[AssetTag, Tag("object")], NAME_OR_OBJECT
]


class AssetSettings(Message):
    model_config = ConfigDict(json_schema_extra={"examples": [{"tags": ["TI101", "FI102"]}]})

    tags: list[AssetTagOrName] = Field(
        [],
        max_length=MAX_TAGS_EVER,
        description="Tags to keep beside its sensors' inputs, as names or objects. Leaving out "
        "one that it has does not drop it.",
    )
    timezone: Zone | None = Field(
        None,
        description="The zone of times with no offset, for all its sensors too. It is first "
        "that of its first sensor, and stays if it is left out.",
    )
    hold: Duration | None = Field(
        None, description="As for a sensor. Without it, the shortest of its sensors' applies."
    )
    scan: Duration | None = Field(
        None, description="As for a sensor. Without it, the shortest of its sensors' applies."
    )

    @property
    def tag_objects(self) -> list[AssetTag]:
        """Returns `tags` with each bare name turned into an AssetTag."""
        return [AssetTag(name=tag) if isinstance(tag, str) else tag for tag in self.tags]

    @model_validator(mode="after")
    def _refuse_repeated_tags(self) -> Self:
        """Refuses a tag that is named twice, ignoring letter case."""
        for key, count in Counter(tag_key(tag.name) for tag in self.tag_objects).most_common(1):
            if count > 1:
                raise ValueError(f"tags name {key!r} twice (letter case does not count)")
        return self


class AssetCounts(BaseModel):
    samples: int


class AssetView(AssetSettings):
    """`tags` holds all that it keeps."""

    model_config = ConfigDict(extra="ignore", json_schema_extra=None)

    name: str
    digest: str = Field(description="Of its settings, for `based_on` of a change.")
    sensors: list[str]
    counts: AssetCounts
    last_sample: datetime | None

    def settings(self) -> AssetSettings:
        """Returns only the asset's settings, without its name, counts and other state."""
        return AssetSettings(**{name: getattr(self, name) for name in AssetSettings.model_fields})


class AssetList(BaseModel):
    assets: list[AssetView]
