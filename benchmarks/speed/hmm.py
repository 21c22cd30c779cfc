"""Fit the five HMM topologies of Betkowska et al. (Table 2) with mdetorch, hmmlearn's GMMHMM and pomegranate.

Each library gets the same frames and iterations on one thread, and its time includes initialisation. A fifth of each
class's groups is held out. A further row shows the likelihood under the classifier's higher variance floor.

Digital silence gives identical frames, on which a Gaussian without a variance floor collapses. So the standardised
frames get the same small dither for every library. Needs the extra `benchmarks`.
"""

import logging
import tempfile
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from hmmlearn.hmm import GMMHMM

from benchmarks.monitors import configure_worker
from benchmarks.tables import print_header, print_row
from mdetorch.classifier.observations import CEPSTRAL_FRAMES
from mdetorch.hmm import Topology
from mdetorch.hmm.model import TopologyHMM
from mdetorch.io.clips import find_clips
from mdetorch.io.options import DataOptions
from mdetorch.training.classifier.config import HMMTrainingConfig
from mdetorch.training.classifier.dataset import ClipDataset, cache_spectrograms, infer_clip_filterbank_config
from mdetorch.training.classifier.hmm_systems import fit_observations
from mdetorch.training.composition import load_run_config
from mdetorch.training.features import FeaturesConfig

TOPOLOGY_NAMES = ["C11x2", "C4x16", "D3x8", "A2x2", "A2x16"]
ITERATION_COUNT = 10

type Sequences = list[np.ndarray]  # [frame, feature] each
type Scorer = Callable[[Sequences], float]  # returns the total log likelihood
type Fitter = Callable[[Topology, Sequences], Scorer]


class ClassSplit(NamedTuple):
    training: Sequences
    validation: Sequences


class Fit(NamedTuple):
    """`log_likelihood` is per validation frame, and not finite if the fit failed."""

    cpu_seconds: float
    log_likelihood: float


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("table", metavar="TABLE", type=Path, help="a clip table, or a directory of classes")
    parser.add_argument("--classes", type=int, default=3, help="use the first so many in alphabetical order (3)")
    parser.add_argument("--topologies", nargs="+", default=TOPOLOGY_NAMES, metavar="NAME", help="default: %(default)s")
    parser.add_argument("--dither", type=float, default=0.1, help="the standard deviation of the dither (%(default)s)")


def run_command(arguments: Namespace) -> None:
    configure_worker()
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    torch.manual_seed(0)
    splits = list(_split_classes(arguments.table, arguments.classes, arguments.dither))
    torch.set_default_dtype(torch.float64)  # in float32, pomegranate's left-to-right models diverge to NaN
    variance_floor = _load_hmm_config("task=classify").variance_floor
    fitters: dict[str, Fitter] = {
        "mdetorch": fit_mdetorch,
        "hmmlearn": fit_hmmlearn,
        "pomegranate": fit_pomegranate,
        f"mdetorch, variance floor {variance_floor}": partial(fit_mdetorch, min_covar=variance_floor),
    }
    warm_up_split = ClassSplit(splits[0].training[:2], splits[0].validation[:1])
    for fitter in fitters.values():
        _measure_fit(fitter, Topology("A", 2, 2), warm_up_split)

    print_header(["Topology", "Library", "CPU seconds", "Log likelihood per frame", "Minus mdetorch's", "Failed"], 2)
    all_fits: dict[str, list[Fit]] = {library: [] for library in fitters}
    for name in arguments.topologies:
        fits = {
            library: [_measure_fit(fitter, Topology.named(name), split) for split in splits]
            for library, fitter in fitters.items()
        }
        _print_fits(name, fits)
        for library in fitters:
            all_fits[library] += fits[library]
    _print_fits("All", all_fits)


def fit_mdetorch(topology: Topology, sequences: Sequences, min_covar: float = 0.01) -> Scorer:
    return _fit_gmm_hmm(TopologyHMM(topology, ITERATION_COUNT, tol=-np.inf, min_covar=min_covar), sequences)


def fit_hmmlearn(topology: Topology, sequences: Sequences) -> Scorer:
    model = GMMHMM(
        topology.states, topology.mixtures, n_iter=ITERATION_COUNT, tol=-np.inf, init_params="mcw", random_state=0
    )
    model.startprob_ = _normalize_rows(topology.allowed_starts())
    model.transmat_ = _normalize_rows(topology.allowed_transitions())
    return _fit_gmm_hmm(model, sequences)


def fit_pomegranate(topology: Topology, sequences: Sequences) -> Scorer:
    """Start from random frames and use inertia: its own initialisation leaves Gaussians empty, and it has no floor."""
    from pomegranate.distributions import Normal
    from pomegranate.gmm import GeneralMixtureModel
    from pomegranate.hmm import DenseHMM

    tensors = [torch.from_numpy(sequence).double() for sequence in sequences]
    states = []
    for state in range(topology.states):
        frames = torch.cat([tensor.tensor_split(topology.states)[state] for tensor in tensors])
        means = frames[torch.randperm(len(frames))[: topology.mixtures]]
        gaussians = [Normal(mean.clone(), frames.var(0), "diag", inertia=0.1, check_data=False) for mean in means]
        states.append(GeneralMixtureModel(gaussians, torch.ones(len(means)) / len(means), check_data=False))
    starts = torch.from_numpy(_normalize_rows(topology.allowed_starts()))
    transitions = torch.from_numpy(_normalize_rows(topology.allowed_transitions()))
    ends = torch.full_like(starts, 1 / topology.states)
    model = DenseHMM(states, transitions, starts, ends, max_iter=ITERATION_COUNT, random_state=0, check_data=False)
    model.tol = -np.inf
    model.fit(tensors)

    def score_sequences(sequences: Sequences) -> float:
        return sum(float(model.log_probability(torch.from_numpy(sequence).double()[None])) for sequence in sequences)

    return score_sequences


def _fit_gmm_hmm(model: GMMHMM, sequences: Sequences) -> Scorer:
    model.fit(np.concatenate(sequences), list(map(len, sequences)))
    return lambda validation: model.score(np.concatenate(validation), list(map(len, validation)))


def _measure_fit(fitter: Fitter, topology: Topology, split: ClassSplit) -> Fit:
    start = time.process_time()
    try:
        score_sequences = fitter(topology, split.training)
        seconds = time.process_time() - start
        return Fit(seconds, score_sequences(split.validation) / sum(map(len, split.validation)))
    except ValueError, RuntimeError:  # NaN parameters, or a state without frames
        return Fit(time.process_time() - start, np.nan)


def _print_fits(topology_name: str, fits: dict[str, list[Fit]]) -> None:
    """Means are over the fits that did not fail."""
    reference = np.array([fit.log_likelihood for fit in fits["mdetorch"]])
    for library, library_fits in fits.items():
        likelihoods = np.array([fit.log_likelihood for fit in library_fits])
        valid_mask = np.isfinite(likelihoods)
        print_row(
            [
                topology_name,
                library,
                f"{sum(fit.cpu_seconds for fit in library_fits):.2f}",
                f"{likelihoods[valid_mask].mean():.2f}",
                f"{(likelihoods - reference)[valid_mask].mean():+.2f}",
                (~valid_mask).sum(),
            ]
        )


def _split_classes(table: Path, class_count: int, dither: float) -> Iterator[ClassSplit]:
    """Yield the cepstral frames that the paper's HMMs take, for each class."""
    clips = find_clips(table, DataOptions())
    labels = sorted({clip.label for clip in clips})[:class_count]
    clips = [clip for clip in clips if clip.label in labels]
    filterbank_config = infer_clip_filterbank_config(clips, FeaturesConfig())
    config = _load_hmm_config("experiment=moe_a")
    with tempfile.TemporaryDirectory() as directory:
        cache_paths = cache_spectrograms(clips, filterbank_config, None, Path(directory), True)
        dataset = ClipDataset.from_clips(clips, labels, cache_paths, fold_count=5, seed=0)
        sequences = fit_observations(CEPSTRAL_FRAMES, dataset, filterbank_config.count, config).sequences
    sequences = [sequence + dither * torch.randn(sequence.shape).numpy() for sequence in sequences]
    validation_mask = dataset.folds == 0
    for class_index in range(len(labels)):
        class_mask = dataset.classes == class_index
        yield ClassSplit(
            training=list(compress(sequences, class_mask & ~validation_mask)),
            validation=list(compress(sequences, class_mask & validation_mask)),
        )


def _load_hmm_config(override: str) -> HMMTrainingConfig:
    config = load_run_config([override]).classifier
    assert config is not None
    return config.hmm


def _normalize_rows(mask: np.ndarray) -> np.ndarray:
    return mask / mask.sum(-1, keepdims=True)
