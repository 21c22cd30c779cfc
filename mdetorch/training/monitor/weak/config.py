"""The schema of `monitor.weak.*`. The default values and their meanings are in conf/task/monitor.yaml."""

from typing import Annotated

from pydantic import Field, PositiveInt

from mdetorch.config import FrozenConfig

Seconds = Annotated[float, Field(ge=0.001, le=3600)]
OpenFraction = Annotated[float, Field(ge=0.001, le=0.999)]


class WeakConfig(FrozenConfig):
    """Settings for the localization of events from weak and point labels."""

    steps: PositiveInt
    event_seconds: Seconds
    gap_seconds: Seconds
    floor_seconds: Seconds
    sure: OpenFraction
    unsure: OpenFraction
    edge_share: OpenFraction
