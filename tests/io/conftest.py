import numpy as np
import pytest
import soundfile


@pytest.fixture
def write_files(tmp_path, monkeypatch):
    """Return a function that writes `{name: content}` under the working directory, and returns that directory.

    A content of None writes 10 s of silence.
    """
    monkeypatch.chdir(tmp_path)

    def write_contents(contents):
        for name, content in contents.items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                soundfile.write(path, np.zeros(10_000), 1000)
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path

    return write_contents
