"""The demo's asset, and its sensors: one for each quality that the simulated lab measures."""

from dataclasses import dataclass, field
from typing import Any

from nowlab.demo.column import FEED, GRADE, REFLUX, SUMMER, UNITS, WINTER
from nowlab.demo.controller import Loop
from nowlab.demo.tank import LEVEL, RUNDOWN, SPEED, TANK_UNITS, VOLUME
from nowlab.messages.assets import AssetSettings
from nowlab.messages.sensors import SensorSettings
from nowlab.messages.tags import AssetTag

ASSET = "simulated-column"
_UNITS = UNITS | TANK_UNITS
ASSET_SETTINGS = AssetSettings(tags=[AssetTag(name=tag, unit=unit) for tag, unit in _UNITS.items()])
LAB_INTERVAL = 30  # seconds between samples drawn
LAB_DELAY = 12
STORED_HISTORY = 2700  # seconds of samples before the first estimate

Spec = tuple[float | None, float | None]


@dataclass(frozen=True)
class DemoSensor:
    """A demo sensor's settings, and how the simulated lab measures its quality."""

    name: str
    quality: str
    unit: str
    spec: Spec | dict[str, Spec] | None
    lab_noise: float
    drawn_at: int  # seconds into each lab interval
    method: str
    inputs: tuple[dict[str, Any], ...]
    loop: Loop | None = None  # a controller acts on its estimate
    lab_interval: int = LAB_INTERVAL
    lab_since: int = 0  # seconds into the history
    serves_since: int = 0  # seconds into the served history; a later start is a quicker demo
    diagnoses: bool = True  # it gets the fault labels
    more: dict[str, Any] = field(default_factory=dict)  # further settings

    def settings(self) -> SensorSettings:
        """Builds this demo sensor's settings.

        With a control `loop`, the manipulated input is marked, and only the sensor's bias adapts.
        """
        known = (
            {self.loop.handle: {"gain": self.loop.gain_bounds, "handle": True}} if self.loop else {}
        )
        target = {"name": self.quality, "unit": self.unit, "limits": [0, None], "spec": self.spec}
        return SensorSettings.model_validate(
            {
                "asset": ASSET,
                "inputs": [tag | known.get(tag["name"], {}) for tag in self.inputs],
                "adapt": "bias" if self.loop else "all",
                "heading": self.loop is not None,
                "target": target,
                "method": self.method,
                "lab_delay": LAB_DELAY,
            }
            | self.more
        )


def _measured(*tags: str) -> tuple[dict[str, Any], ...]:
    """Returns the input settings, name and unit, of each of these measured tags."""
    return tuple({"name": tag, "unit": _UNITS[tag]} for tag in tags)


# With the reflux's gain of -0.19, each scan takes out about three quarters of the error.
PENTANE_LOOP = Loop(
    REFLUX, (24.5, 29.5), (-0.3, -0.1), setpoint=0.85, proportional_gain=-0.8, integral_time=1.25
)
OVERHEAD = DemoSensor(
    "simulated-overhead",
    "pentane",
    "wt%",
    spec=(None, 1.0),
    lab_noise=0.015,
    drawn_at=10,
    method="linear",
    inputs=_measured(FEED, REFLUX, "FI103 steam", "TI107 condenser"),
    loop=PENTANE_LOOP,
)
GASOLINE = DemoSensor(
    "simulated-gasoline",
    "vapour pressure",
    "kPa",
    spec={SUMMER: (45, 60), WINTER: (60, 90)},
    lab_noise=0.2,
    drawn_at=0,
    method="auto",
    inputs=(
        *_measured(*(tag for tag in UNITS if tag != "FI103 steam")),
        {"name": "steam ratio", "unit": "kg/t", "formula": "1000 * `FI103 steam` / `FI101 feed`"},
        {"name": GRADE, "kind": "category"},
    ),
)
FRONT_END = DemoSensor(
    "simulated-t10",
    "T10",
    "°C",
    spec=None,
    lab_noise=0.15,
    drawn_at=0,
    method="linear",
    inputs=({"name": GASOLINE.quality, "unit": GASOLINE.unit, "sensor": GASOLINE.name},),
    lab_interval=2 * LAB_INTERVAL,
    lab_since=STORED_HISTORY,  # earlier results would have all the gasoline's learned over again
    serves_since=840,
    diagnoses=False,
    more={"dynamics": False},
)
TANK = DemoSensor(
    "simulated-tank",
    "tank vapour pressure",
    "kPa",
    spec=None,
    lab_noise=0.2,
    drawn_at=20,
    method="linear",
    inputs=(
        *_measured(FEED, REFLUX, "FI103 steam", "TI105 tray 12"),
        {"name": GRADE, "kind": "category"},
    ),
    lab_interval=4 * LAB_INTERVAL,
    serves_since=420,
    diagnoses=False,
    more={"tank": {"inflow": f"{SPEED} * `{RUNDOWN}`", "volume": f"{VOLUME:g} * `{LEVEL}`"}},
)
SENSORS = GASOLINE, OVERHEAD, FRONT_END, TANK
