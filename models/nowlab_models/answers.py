"""What a model returns: estimates, diagnoses, explanations and its own summary."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from nowlab_models.reasons import Reason, Status, status_of


@dataclass(frozen=True)
class Explanation:
    """baseline + sum(contributions) + lab_correction is the estimate, before limits."""

    baseline: float
    contributions: Mapping[str, float]
    lab_correction: float
    members: Mapping[str, float]  # weights that sum to 1
    similar: tuple[tuple[float, float], ...]  # (drawn time, lab value), nearest first


@dataclass(frozen=True)
class Estimate:
    """Finite numbers, or None in all three with a "bad" reason."""

    value: float | None
    lower: float | None
    upper: float | None
    reasons: tuple[Reason, ...] = ()
    explanation: Explanation | None = None

    @property
    def status(self) -> Status:
        return status_of(self.reasons)


@dataclass(frozen=True)
class Diagnosis:
    fault: str  # a class name, or "unknown"
    probabilities: Mapping[str, float]
    tags: tuple[tuple[str, float, float], ...]  # (tag, contribution, z-score), strongest first
    reasons: tuple[Reason, ...] = ()


@dataclass(frozen=True)
class PseudoLabel:
    time: float
    value: float
    round: int
    confidence: float
    kept: bool  # False once real lab results showed that it does harm


@dataclass(frozen=True)
class TagInsight:
    tag: str
    importance: float  # shares sum to 1
    dead_time: float | None = None  # seconds
    lag: float | None = None  # seconds


@dataclass(frozen=True)
class MethodSummary:
    """One method that a model can answer for. Mappings hold plain JSON values."""

    params: Mapping[str, Any]
    metrics: Mapping[str, Any]
    pseudo_labels: tuple[PseudoLabel, ...] = ()


@dataclass(frozen=True)
class ModelSummary:
    """What the registry records about a model, so that nobody must load it to look."""

    methods: Mapping[str, MethodSummary]  # the model's own method, and members served by name
    labels: int  # labels that it learned from
    trained_range: tuple[float, float]  # first and last sample time that it depends on
    tags: tuple[TagInsight, ...] = ()  # most important first
    insights: Mapping[str, Any] = field(default_factory=dict)  # plain JSON values
    # Stretches of samples most worth an operator's label: (start, end, why).
    suggestions: tuple[tuple[float, float, str], ...] = ()
