import pytest
import torch
from scipy.spatial import KDTree

from mdetorch.novelty import MIN_NOVELTY, MemoryBank
from mdetorch.novelty.fitting import BankSpec, Examples, extend_bank, fit_calibrated_bank, prune_points


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture
def config(novelty_config):
    return novelty_config.banks.replace(min_scale=1e-9)


def create_examples(points, fold_count=6):
    indices = torch.arange(len(points))
    return Examples(points, indices % fold_count, indices)


def test_novelty_is_log_distance_to_kd_tree_nearest_neighbour():
    bank = MemoryBank(5)
    points = torch.randn(2, 30, 5)
    assert (bank(points) == MIN_NOVELTY).all()
    bank.examples = torch.randn(100, 5)
    bank.is_fitted.fill_(True)
    distances, _ = KDTree(bank.examples).query(points)
    torch.testing.assert_close(bank(points), torch.tensor(distances).float().log(), atol=1e-4, rtol=0)


@pytest.mark.parametrize("whitening", ["diagonal", "full", "neighbour"])
@pytest.mark.parametrize(("dimension", "unit"), [(4, 1.0), (40, 30.0)])
def test_unseen_normal_points_have_a_standard_scale(config, whitening, dimension, unit):
    mixing = unit * torch.randn(dimension, dimension)
    examples = create_examples(torch.randn(3000, dimension) @ mixing)
    novelty = fit_calibrated_bank(examples, BankSpec(whitening, 512, 0.0), config)(
        torch.randn(4000, dimension) @ mixing
    )
    assert novelty.quantile(torch.tensor([0.5, 0.95])).tolist() == pytest.approx([0, 1.645], abs=0.2)


def test_near_duplicates_within_a_fold_do_not_shrink_the_scale(config):
    def sample_recordings():
        return (torch.randn(8, 1, 20) + 0.01 * torch.randn(8, 50, 20)).flatten(0, 1)

    indices = torch.arange(400)
    examples = Examples(sample_recordings(), indices // 50, indices)
    bank = fit_calibrated_bank(examples, BankSpec("diagonal", 512, 0.0), config)
    assert bank(sample_recordings()).median() < 3


def test_change_below_the_resolution_is_not_novel(config):
    examples = create_examples(1e-3 * torch.randn(600, 8))
    config = config.replace(min_scale=0.1)
    fine, coarse = (fit_calibrated_bank(examples, BankSpec("diagonal", 512, value), config) for value in (0, 1))
    assert fine(torch.full((8,), 0.1)) > 10
    assert coarse(torch.full((8,), 0.1)) < 0.1 and coarse(torch.ones(8)) > 3


def test_extended_bank_keeps_its_scale_and_loads_at_any_size(config):
    bank = fit_calibrated_bank(create_examples(torch.randn(300, 6)), BankSpec("full", 200, 0.0), config)
    new_points = 20 + torch.randn(200, 6)
    loaded = MemoryBank(6)
    loaded.load_state_dict(extend_bank(bank, new_points).state_dict())
    assert bank(new_points).min() > 5 and loaded(20 + torch.randn(100, 6)).median().abs() < 0.5
    old_points = torch.randn(9, 6)
    torch.testing.assert_close(loaded(old_points), bank(old_points))


def test_pruning_keeps_outliers():
    points = torch.randn(100, 3)
    points[7] = 30
    points[59] = -30
    pruned = prune_points(points, 50)
    assert len(pruned) == 50 and pruned.max() == 30 and pruned.min() == -30
