import numpy as np
import pytest

from mdetorch.reports.page import render_confusion_matrix

pytestmark = pytest.mark.filterwarnings("error")


def test_large_confusion_matrix_keeps_most_confused_classes(parse_html):
    counts = np.eye(100)
    counts[98, 99] = 3
    html = parse_html(render_confusion_matrix([f"c{index}" for index in range(100)], counts))
    assert {"c98", "c99", "75.0", "25.0"} <= set(html.texts)
