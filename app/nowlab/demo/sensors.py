"""The demo's sensors: one for each quality that the simulated lab measures."""

from dataclasses import dataclass

from nowlab.demo.column import UNITS
from nowlab.messages.sensors import SensorSettings

LAB_INTERVAL = 30  # seconds between samples drawn
LAB_DELAY = 12


@dataclass(frozen=True)
class DemoSensor:
    """A demo sensor's settings, and how the simulated lab measures its quality."""

    name: str
    quality: str
    unit: str
    lab_noise: float
    drawn_at: int  # seconds into each lab interval
    method: str
    tags: tuple[str, ...]
    diagnosed: bool = False  # operators have labeled its past faults

    def settings(self) -> SensorSettings:
        return SensorSettings.model_validate(
            {
                "inputs": [{"name": tag, "unit": UNITS[tag]} for tag in self.tags],
                "target": {"name": self.quality, "unit": self.unit, "limits": [0, None]},
                "method": self.method,
                "lab_delay": LAB_DELAY,
            }
        )


_FLOWS = "FI101 feed", "FI102 reflux", "FI103 steam"
SENSORS = (
    DemoSensor("simulated-bottoms", "butane", "wt%", 0.02, 0, "auto", tuple(UNITS), diagnosed=True),
    DemoSensor("simulated-overhead", "pentane", "wt%", 0.015, 10, "lwpls", _FLOWS),
    DemoSensor(
        "simulated-gasoline",
        "vapour pressure",
        "kPa",
        0.25,
        20,
        "lwpls",
        (*_FLOWS, "TI105 tray 12"),
    ),
)
