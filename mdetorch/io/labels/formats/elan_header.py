"""The header of ELAN's text export, whose headings are in the language of its user interface.

A time heading is "<quantity> - <notation>". Each of begin, end and duration is optional, and they are in that order.
"""

import re
from pathlib import Path
from typing import NamedTuple

from mdetorch.errors import UserError
from mdetorch.io.labels.column_names import normalize_heading
from mdetorch.io.labels.delimited import Row
from mdetorch.io.labels.times import TimeParser
from mdetorch.io.text import quote_text

NAMES_BY_QUANTITY = {
    "begin": "Begin Time|Anfangszeit|Begintijd|Temps de départ|Temps inicial|Tiempo inicial|Tempo Inicial|Starttid"
    "|开始时间|開始時間",
    "end": "End Time|Endzeit|Eindtijd|temps de fin|Temps final|Tiempo final|Tempo Final|Sluttid|结束时间|終了時間",
    "duration": "Duration|Dauer|Duur|Durée|Duració|Duración|Duração|Tidslängd|时长|間隔",
}
QUANTITY_BY_NAME = {
    normalize_heading(name): quantity for quantity, names in NAMES_BY_QUANTITY.items() for name in names.split("|")
}
FILE_NAMES = (
    "File|Datei|Bestand|Fichier|Arxiu|Archivo|Arquivo|Fil|文件|ファイル|File Path|Verzeichnis (Pfad)|Bestandspad"
    "|Chemin du fichier|Ruta de l'arxiu|Ruta hasta el archivo|Sökväg för fil|文件路径"
)
FILE_HEADINGS = frozenset(map(normalize_heading, FILE_NAMES.split("|")))
SECONDS_NOTATION = re.compile(r"(hh|uu):mm:ss\.ms|ss\.mse[cgk]|(時:分:)?秒\.ミリ秒")
MILLISECONDS_NOTATION = re.compile("mse[cgk]|ミリ秒")
TIME_PARSER = TimeParser([], "s")


class TimeColumn(NamedTuple):
    """A column index, and the divisor that converts the column's values to seconds."""

    column: int
    units_per_second: int


class ExportHeader(NamedTuple):
    """`time_columns` has at least two of the keys "begin", "end" and "duration". `tier_columns` are indices."""

    time_columns: dict[str, TimeColumn]
    tier_columns: list[int]

    def parse_interval(self, row: Row) -> tuple[float, float]:
        """Return the onset and the offset of `row` in seconds."""

        def parse_time(quantity: str) -> float:
            column, units_per_second = self.time_columns[quantity]
            return TIME_PARSER.parse(row.get_cell(column)) / units_per_second

        if "begin" not in self.time_columns:
            return parse_time("end") - parse_time("duration"), parse_time("end")
        if "end" not in self.time_columns:
            return parse_time("begin"), parse_time("begin") + parse_time("duration")
        return parse_time("begin"), parse_time("end")


def parse_header(path: Path, header: Row) -> ExportHeader | None:
    """Return the columns of `header`, or None if it has no time heading. Unusable times raise `UserError`."""
    columns_by_name: dict[str, TimeColumn] = {}
    last_time_column = None
    for column, heading in enumerate(header.cells):
        name, _, notation = heading.partition(" - ")
        name = normalize_heading(name)
        if SECONDS_NOTATION.fullmatch(notation):
            columns_by_name.setdefault(name, TimeColumn(column, 1))
        elif MILLISECONDS_NOTATION.fullmatch(notation):
            columns_by_name.setdefault(name, TimeColumn(column, 1000))
        elif not (notation and (name in QUANTITY_BY_NAME or name in columns_by_name)):  # otherwise in frames
            continue
        last_time_column = column
    if last_time_column is None:
        return None

    if len(columns_by_name) == len(NAMES_BY_QUANTITY):  # the order identifies them in any language
        time_columns = dict(zip(NAMES_BY_QUANTITY, columns_by_name.values(), strict=True))
    else:
        time_columns = {
            QUANTITY_BY_NAME[name]: column for name, column in columns_by_name.items() if name in QUANTITY_BY_NAME
        }
    if len(time_columns) < 2:
        raise UserError(
            f"{path}, line {header.line}: {quote_text(' '.join(header.cells))} has no begin and end in seconds or "
            "milliseconds. Export the begin time, end time and duration as ss.msec."
        )
    tier_columns = [
        column
        for column, heading in enumerate(header.cells)
        if column > last_time_column and normalize_heading(heading) not in FILE_HEADINGS
    ]
    return ExportHeader(time_columns, tier_columns)
