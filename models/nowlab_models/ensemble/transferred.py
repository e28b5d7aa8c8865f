"""A model from another sensor or operating mode, as a member."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nowlab_models.contract import TransferRegressor
from nowlab_models.core.arrays import Floats, Ints
from nowlab_models.ensemble.library import Library, Step
from nowlab_models.ensemble.member import Member, Query
from nowlab_models.preprocessing.profile import Profile


@dataclass(frozen=True)
class TransferredMember(Member):
    """Another mode's model, plus its mean error on this sensor's results."""

    source: TransferRegressor
    profile: Profile
    columns: Ints  # of the features: each input through the source's delay
    offset: float = 0.0

    def predict(self, query: Query) -> float:
        return float(self._from_source(query.features[None])[0] + self.offset)

    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        predictions = self._from_source(library.features)
        offsets = library.targets - predictions
        return np.array([predictions[step.row] + offsets[step.visible].mean() for step in steps])

    def fitted(self, library: Library) -> "TransferredMember":
        offsets = library.targets - self._from_source(library.features)
        return replace(self, offset=float(offsets[library.trusted].mean()))

    def _from_source(self, features: Floats) -> Floats:
        return self.source.predict(
            features[:, self.columns] * self.profile.scale + self.profile.centre
        )
