"""The client's calls for closing a loop: gains, what-ifs, the equation and the bias."""

from collections.abc import Mapping
from typing import Any

from nowlab.client.arguments import (
    sensor_path,
)
from nowlab.client.transport import Transport
from nowlab.messages.gains import BiasResetReport, EquationView, GainList, WhatIf


class ControlCalls(Transport):
    def gains(self, sensor: str, version: int | None = None, method: str | None = None) -> GainList:
        """Returns each input's steady-state gain, by default in the serving model."""
        return self._call(
            GainList, "GET", sensor_path(sensor, "gains"), version=version, method=method
        )

    def what_if(
        self, sensor: str, changes: Mapping[str, float] | None = None, **fields: Any
    ) -> WhatIf:
        """Returns how the estimate would respond over time to these steps in the inputs.

        With no `changes`, the answer shows where the estimate settles if the inputs stand still.
        """
        body = {"sensor": sensor, "changes": dict(changes or {}), **fields}
        return self._call(WhatIf, "POST", "/what-if", body)

    def equation(
        self, sensor: str, version: int | None = None, method: str | None = None
    ) -> EquationView:
        """Returns a linear model's equation as structured data, by default the serving model's."""
        return EquationView.model_validate_json(self.equation_text(sensor, "json", version, method))

    def equation_text(
        self, sensor: str, format: str = "st", version: int | None = None, method: str | None = None
    ) -> str:
        """Returns a linear model's equation in the format st (Structured Text), csv or json."""
        query = {"format": format, "version": version, "method": method}
        return self._send("GET", sensor_path(sensor, "equation"), None, query).text

    def reset_bias(
        self, sensor: str, bias: float = 0.0, *, based_on: str | None = None, **fields: Any
    ) -> BiasResetReport:
        """Sets the bias of a sensor with `adapt: bias`, and discards earlier results' effect."""
        body = {"bias": bias, **fields}
        return self._call(
            BiasResetReport, "POST", sensor_path(sensor, "bias"), body, based_on=based_on
        )
