"""How the algorithms trade thoroughness for time as the number of outputs grows."""

from typing import NamedTuple

# Above this count the contrast has many local optima, and the pairs are too many to test one by one.
MAX_SMALL_OUTPUT_COUNT = 16


class Schedule(NamedTuple):
    """The behaviour of the optimisers, of `auto` and of the verdict for one range of output counts."""

    stops_on_plateau: bool
    """Whether warm starts, density fits and refits stop when the objective stalls, before W settles."""
    limits_fixed_point_step: bool
    """Whether a fixed-point step is shortened when there are few samples for the outputs."""
    grows_subsample: bool
    """Whether densities are fitted on subsamples of increasing size."""
    skips_small_refits: bool
    """Whether densities are kept while W has moved by less than their sampling error."""
    compares_all_candidates: bool
    """Whether `auto` fits every source model and preprocessing, instead of screening them first."""
    rechecks_saddle_points: bool
    """Whether `auto` tests for saddle points again after a density fit."""
    applies_correction: bool
    """Whether the verdict measures the outputs after its Newton correction, instead of as they are."""
    max_correction_steps: int
    """Newton steps towards the nearest optimum. With many outputs, further steps compound their errors."""
    refits_from_channels: bool
    """Whether split-half refits of dependent outputs start from the channels, instead of the outputs."""
    caches_mdct: bool
    """Whether the MDCT of the outputs is stored before a source model needs it."""
    tests_density_overfit: bool
    """Whether a fitted density counts only if its entropy gain exceeds that of a fit to Gaussian noise."""
    null_curvature_per_output: int
    """The excess curvature, times the sample count, that each output adds to a pair of Gaussians."""


FEW_OUTPUTS = Schedule(
    stops_on_plateau=False,
    limits_fixed_point_step=False,
    grows_subsample=False,
    skips_small_refits=False,
    compares_all_candidates=True,
    rechecks_saddle_points=False,
    applies_correction=True,
    max_correction_steps=4,
    refits_from_channels=False,
    caches_mdct=True,
    tests_density_overfit=False,
    null_curvature_per_output=4,
)
MANY_OUTPUTS = Schedule(
    stops_on_plateau=True,
    limits_fixed_point_step=True,
    grows_subsample=True,
    skips_small_refits=True,
    compares_all_candidates=False,
    rechecks_saddle_points=True,
    applies_correction=False,
    max_correction_steps=1,
    refits_from_channels=True,
    caches_mdct=False,
    tests_density_overfit=True,
    null_curvature_per_output=6,
)


def select_schedule(output_count: int) -> Schedule:
    return FEW_OUTPUTS if output_count <= MAX_SMALL_OUTPUT_COUNT else MANY_OUTPUTS
