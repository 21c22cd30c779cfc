from unittest.mock import Mock

import pytest

from mdetorch.errors import UserError
from mdetorch.io.summary_log import SummaryLog


def test_legacy_keys_fill_in_missing_results(tmp_path):
    (tmp_path / ".mdetorch-summary.jsonl").write_bytes(b'\n["legacy-a", [1]]\n["legacy-b", [2]]\n["legacy-c", [')
    log = SummaryLog(tmp_path)
    log.append_result("current-a", [3])
    keys = {name: f"current-{name}" for name in "abc"}
    legacy_keys = {name: f"legacy-{name}" for name in "abc"}
    assert log.read_results(keys) == {"a": [3]}
    assert log.read_results(keys, lambda: legacy_keys) == {"a": [3], "b": [2]}


def test_legacy_keys_are_not_computed_unless_they_can_match(tmp_path):
    get_legacy_keys = Mock()
    log = SummaryLog(tmp_path)
    log.append_result("key-0", [1])
    log.write_table("table")
    assert log.read_results({0: "key-0", 1: "key-1"}, get_legacy_keys) == {0: [1]}
    log.append_result("other", [2])
    assert log.read_results({0: "key-0"}, get_legacy_keys) == {0: [1]}
    get_legacy_keys.assert_not_called()


def test_edited_table_is_kept(tmp_path):
    SummaryLog(tmp_path).write_table("first")
    log = SummaryLog(tmp_path)
    log.write_table("second")
    log.table_path.write_text("edited")
    with pytest.raises(UserError, match="was edited"):
        log.write_table("third")
    assert log.table_path.read_text() == "edited"
