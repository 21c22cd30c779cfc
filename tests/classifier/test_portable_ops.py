"""Each operation's captured form, compared with torch's own operation."""

import pytest
import torch

from mdetorch.classifier import portable_ops

FRAME_COUNTS = [1, 2, 7, 8, 61]


@pytest.fixture
def assert_forms_agree(monkeypatch):
    torch.manual_seed(0)

    def compare(operation, *arguments, **tolerances):
        expected = operation(*arguments)
        with monkeypatch.context() as patch:
            patch.setattr(portable_ops, "is_capturing", lambda: True)
            torch.testing.assert_close(operation(*arguments), expected, **tolerances)

    return compare


@pytest.mark.parametrize("frame_count", FRAME_COUNTS)
def test_pooling_matches_torch_with_incomplete_cells(frame_count, assert_forms_agree):
    values = torch.randn(2, 5, frame_count)
    for rows, columns in [(1, 1), (1, 3), (2, 4)]:
        assert_forms_agree(portable_ops.pool_mean, values, rows, columns)
        assert_forms_agree(portable_ops.pool_max, values[0], columns)
    for output_size in (1, 3, 16):
        assert_forms_agree(portable_ops.pool_adaptive_mean, values, output_size)


@pytest.mark.parametrize("frame_count", FRAME_COUNTS)
def test_sorting_and_indexing_match_torch(frame_count, assert_forms_agree):
    values = torch.randn(2, 5, frame_count)
    assert_forms_agree(portable_ops.compute_quantiles, values, torch.tensor([0.02, 0.5, 0.98]))
    sorted_values = values[0].sort(1).values
    assert_forms_agree(portable_ops.search_sorted, sorted_values, torch.cat([sorted_values[0], torch.randn(4)]))
    window_size = min(3, frame_count)
    starts = torch.randint(frame_count - window_size + 1, (2, 4))
    assert_forms_agree(portable_ops.gather_windows, values, starts, window_size)


@pytest.mark.parametrize("rank", [1, 4, 32])
@pytest.mark.parametrize("trace", [0.0, 1.0, 10_000.0])
def test_matrix_log_matches_eigendecomposition(rank, trace, assert_forms_agree):
    factors = torch.randn(3, 32, rank, dtype=torch.float64)
    matrices = trace * factors @ factors.mT / factors.square().sum((1, 2), keepdim=True)
    assert_forms_agree(portable_ops.compute_matrix_log, matrices, 0.02, atol=1e-6, rtol=0)


def test_largest_indices_match_stable_sort():
    torch.manual_seed(0)
    values = torch.randint(5, (100,)).float()
    expected = values.argsort(stable=True, descending=True)[:30].sort().values
    assert torch.equal(portable_ops.find_largest_indices(values, 30), expected)
