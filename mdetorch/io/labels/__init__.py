"""Reading and writing label files.

`read_labels` parses one file with the readers in `formats`, `discovery` assigns files to recordings, and `timeline`
converts their annotations to events. `writers` formats events for other tools.
"""

from pathlib import Path

from mdetorch.errors import UserError
from mdetorch.io.labels.annotations import LabelFile
from mdetorch.io.options import DataOptions
from mdetorch.io.proprietary_formats import reject_proprietary_format


def read_labels(path: Path, options: DataOptions, speculative: bool = False) -> LabelFile:
    """Parse a label file. The format is detected from the content, and for JSON, XML and workbooks also the suffix.

    Set `speculative` for a file that may be unrelated, such as a recorder's log. Detection is then stricter, and
    `NotLabelFileError` is raised unless the content clearly consists of labels.
    """
    # Imported lazily so that importing `writers` does not load the readers.
    from mdetorch.io.labels.formats import parse_any_format
    from mdetorch.io.labels.source import LabelSource

    reject_proprietary_format(path)
    try:
        return parse_any_format(LabelSource(path, options, speculative))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from error
