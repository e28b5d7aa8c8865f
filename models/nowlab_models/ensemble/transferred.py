"""A model from another sensor or operating mode, as a member."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from nowlab_models.contract import TransferRegressor
from nowlab_models.core.arrays import Floats
from nowlab_models.ensemble.library import Library, Step
from nowlab_models.ensemble.member import Member, Query
from nowlab_models.preprocessing.profile import Profile


@dataclass(frozen=True)
class TransferredMember(Member):
    """Another mode's model, moved to the level of this sensor's results."""

    source: TransferRegressor
    profile: Profile
    offset: float = 0.0

    def predict(self, query: Query) -> float:
        return float(self._borrowed(query.features[None])[0] + self.offset)

    def predict_steps(self, library: Library, steps: Sequence[Step]) -> Floats:
        borrowed = self._borrowed(library.features)
        offsets = library.targets - borrowed
        return np.array([borrowed[step.row] + offsets[step.visible].mean() for step in steps])

    def fitted(self, library: Library) -> "TransferredMember":
        offsets = library.targets - self._borrowed(library.features)
        return replace(self, offset=float(offsets[library.trusted].mean()))

    def _borrowed(self, features: Floats) -> Floats:
        present = features[:, : len(self.profile.centre)]
        return self.source.predict(present * self.profile.scale + self.profile.centre)
