"""The client's calls that send samples, and ask for estimates and diagnoses."""

from collections.abc import Mapping
from typing import Any

from nowlab.client.arguments import (
    When,
)
from nowlab.client.bodies import Batch, sample_items
from nowlab.client.transport import Transport
from nowlab.messages.samples import (
    DiagnosisView,
    Prediction,
    Predictions,
    SamplesReport,
)


class SampleCalls(Transport):
    def predict(
        self, sensor: str, values: Mapping[str, Any], time: When | None = None, **fields: Any
    ) -> Prediction:
        """Sends one sample, and returns the estimate. Both are stored, unless `store=False`."""
        body = {"sensor": sensor, "values": values, "time": time, **fields}
        return self._call(Prediction, "POST", "/predict", body)

    def predict_batch(self, sensor: str, samples: Batch, **fields: Any) -> Predictions:
        """Sends many samples, and returns their estimates. All are stored unless `store=False`."""
        return self._call(
            Predictions,
            "POST",
            "/predict",
            {"sensor": sensor, "samples": sample_items(samples), **fields},
        )

    def predict_asset(
        self,
        asset: str,
        values: Mapping[str, Any] | None = None,
        time: When | None = None,
        *,
        samples: Batch | None = None,
        **fields: Any,
    ) -> Predictions:
        """Sends samples to an asset, and returns the estimates of all the asset's sensors.

        Give `values` for one sample, or `samples` for many.
        """
        items = None if samples is None else sample_items(samples)
        body = {"asset": asset, "values": values, "time": time, "samples": items, **fields}
        return self._call(Predictions, "POST", "/predict", body)

    def diagnose(
        self, sensor: str, values: Mapping[str, Any], time: When | None = None, **fields: Any
    ) -> DiagnosisView:
        """Sends one sample, and returns its class: normal, a labeled fault, or unknown."""
        body = {"sensor": sensor, "values": values, "time": time, **fields}
        return self._call(DiagnosisView, "POST", "/diagnose", body)

    def store_samples(self, sensor: str, samples: Batch, **fields: Any) -> SamplesReport:
        body = {"sensor": sensor, "samples": sample_items(samples), **fields}
        return self._call(SamplesReport, "POST", "/samples", body)

    def store_asset_samples(self, asset: str, samples: Batch, **fields: Any) -> SamplesReport:
        body = {"asset": asset, "samples": sample_items(samples), **fields}
        return self._call(SamplesReport, "POST", "/samples", body)
