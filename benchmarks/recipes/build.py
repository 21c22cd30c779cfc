"""Build data sets from git clones of their public sources. --list prints the repositories, credits and licences.

Some sources state no licence, so keep the data sets outside the repository and do not redistribute them.
"""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import BenchmarkError
from benchmarks.recipes import (
    cattle,
    compressor,
    day,
    drone,
    drums,
    ecoacoustics,
    esc,
    finch,
    foreign_sounds,
    forest,
    gear,
    mimii,
    mimii_dg,
    motor,
    office,
    places,
    xeno,
)
from benchmarks.recipes.common import Clones, Source
from benchmarks.recipes.drone import FlightCounts
from benchmarks.tables import print_header, print_row


class Recipe(NamedTuple):
    """`build(clones, directory)` writes one data set from `sources`."""

    build: Callable[[Clones, Path], None]
    sources: Sequence[Source]


_build_finch = partial(finch.build_finch, bird="gy6or6", syllables="abcdefghijk", training_days=["032312", "032412"])

RECIPES = {
    "finch": Recipe(_build_finch, [finch.SOURCE]),
    "finch-open": Recipe(
        partial(finch.build_open_set, build_closed_set=_build_finch, withheld_class="e"), [finch.SOURCE]
    ),
    "finch2": Recipe(
        partial(finch.build_finch, bird="bl26lb16", syllables="abcdefi", training_days=["041912"]), [finch.SOURCE]
    ),
    "koumura": Recipe(finch.build_koumura, [finch.KOUMURA_SOURCE]),
    "koumura-open": Recipe(
        partial(finch.build_open_set, build_closed_set=finch.build_koumura, withheld_class="2"), [finch.KOUMURA_SOURCE]
    ),
    "office": Recipe(
        partial(
            office.build_office,
            known_classes=["speech", "phone", "knock"],
            unknown_classes=["keysDrop", "cough"],
            unit="M2",
            seed=1,
        ),
        [office.SOURCE, motor.SOURCE],
    ),
    "office2": Recipe(
        partial(
            office.build_office,
            known_classes=["laughter", "keyboard", "doorslam"],
            unknown_classes=["clearthroat", "drawer"],
            unit="M3",
            seed=2,
        ),
        [office.SOURCE, motor.SOURCE],
    ),
    "cattle": Recipe(cattle.build_cattle, [cattle.SOURCE]),
    "drums": Recipe(drums.build_drums, [drums.SOURCE]),
    "places": Recipe(
        partial(
            places.build_places,
            scenes=[
                *("nature/jungle", "places/construction-site", "places/library"),
                *("places/restaurant", "transport/sailboat", "urban/highway"),
            ],
            foreign_classes=["chainsaw", "dog_bark", "baby_cry", "phone"],
            evaluation_split="dev",
        ),
        [places.SOURCE, *foreign_sounds.SOURCES],
    ),
    "places2": Recipe(
        partial(
            places.build_places,
            scenes=[
                *("animals/crickets", "places/office", "places/subway-station"),
                *("places/supermarket", "urban/busy-street", "places/carousel"),
            ],
            foreign_classes=["rooster", "person_sneeze", "keysDrop", "knock"],
            evaluation_split="test",
        ),
        [places.SOURCE, *foreign_sounds.SOURCES],
    ),
    "day": Recipe(day.build_day, [day.SOURCE, *foreign_sounds.SOURCES]),
    "forest": Recipe(forest.build_forest, [forest.SOURCE, *foreign_sounds.SOURCES]),
    "mimii": Recipe(partial(mimii.build_mimii, machine_ids=["00", "04"], evaluation_split="dev"), [mimii.SOURCE]),
    "mimii2": Recipe(partial(mimii.build_mimii, machine_ids=["02", "06"], evaluation_split="test"), [mimii.SOURCE]),
    "bearing": Recipe(mimii_dg.build_bearing, [mimii_dg.BEARING_SOURCE]),
    "fan": Recipe(mimii_dg.build_fan, [mimii_dg.FAN_SOURCE]),
    "fan-normal": Recipe(mimii_dg.build_fan_normal, [mimii_dg.FAN_SOURCE]),
    "drone": Recipe(
        partial(
            drone.build_drone,
            direction="cw",
            splits={"train": FlightCounts(5, 0), "dev": FlightCounts(14, 8), "test": FlightCounts(14, 8)},
        ),
        [drone.SOURCE],
    ),
    "drone2": Recipe(
        partial(drone.build_drone, direction="ccw", splits={"train": FlightCounts(5, 0), "test": FlightCounts(25, 10)}),
        [drone.SOURCE],
    ),
    "motor": Recipe(motor.build_motor, [motor.SOURCE]),
    "rig": Recipe(gear.build_rig, [gear.SOURCE]),
    "gear": Recipe(gear.build_gear, [gear.SOURCE]),
    "compressor": Recipe(compressor.build_compressor, [compressor.SOURCE]),
    "owl": Recipe(
        partial(ecoacoustics.build_survey, root="boobook_set", label="boobook", split_cycle=["train", "dev", "test"]),
        [ecoacoustics.SOURCE],
    ),
    "pitta": Recipe(
        partial(ecoacoustics.build_survey, root="noisypitta", label="pitta", split_cycle=["train", "test", "test"]),
        [ecoacoustics.SOURCE],
    ),
    "xeno": Recipe(xeno.build_xeno, [xeno.SOURCE]),
    "turaco": Recipe(forest.build_turaco, [forest.SOURCE]),
    "esc10": Recipe(esc.build_esc10, [esc.ESC10_SOURCE]),
    "esc50": Recipe(esc.build_esc50, [esc.ESC50_SOURCE]),
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("clones", metavar="CLONES", type=Path, nargs="?", help="a directory of git clones")
    parser.add_argument("data", metavar="DATA", type=Path, nargs="?", help="gets a subdirectory for each data set")
    parser.add_argument(
        "--sets", nargs="+", choices=RECIPES, default=list(RECIPES), metavar="NAME", help="default: all"
    )
    parser.add_argument("--list", action="store_true", help="print the sources, and build nothing")


def run_command(arguments: Namespace) -> None:
    if arguments.list:
        _print_sources(arguments.sets)
        return
    if arguments.data is None:
        raise BenchmarkError("build needs CLONES and DATA, or --list.")
    clones = Clones(arguments.clones)
    for name in arguments.sets:  # report a missing clone before any slow work
        for source in RECIPES[name].sources:
            clones.open(source)
    for name in arguments.sets:
        print(f"Building {arguments.data / name}", file=sys.stderr)
        RECIPES[name].build(clones, arguments.data / name)


def _print_sources(names: Sequence[str]) -> None:
    names_by_source: dict[Source, list[str]] = {}
    for name in names:
        for source in RECIPES[name].sources:
            names_by_source.setdefault(source, []).append(name)
    print_header(["Repository", "Data sets", "Credit", "Licence"], 4)
    for source, source_names in names_by_source.items():
        print_row([f"https://github.com/{source.repository}", ", ".join(source_names), source.credit, source.licence])
