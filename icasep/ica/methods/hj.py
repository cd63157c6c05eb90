"""The Hérault-Jutten network: nonlinear decorrelation by recurrent feedback.

    y = (I + M)⁻¹ z             for a feedback matrix M with a zero diagonal
    ΔM_ij ∝ E{f(y_i) g(y_j)}    for i ≠ j, and two different odd functions f and g

References
----------
C. Jutten and J. Hérault, "Blind separation of sources, part I: an adaptive algorithm based on neuromimetic
architecture", Signal Processing 24(1), 1991.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from icasep.dsp.arrays import Array, zero_diagonal
from icasep.dsp.blocks import compute_block_mean, compute_inner_products
from icasep.dsp.signal import Signal
from icasep.errors import OptionError, WarningRecord
from icasep.formatting import format_option
from icasep.ica.data import PreprocessedData
from icasep.ica.optimize.iteration import Iterate, IterationRunner
from icasep.ica.optimize.line_search import limit_step_size
from icasep.ica.result import MethodResult
from icasep.ica.statistics.kurtosis import estimate_kurtosis_signs

type OddFunction = Callable[[Array], Array]

ODD_FUNCTIONS: dict[str, OddFunction] = {
    "linear": lambda y: y,
    "cube": lambda y: y * y * y,
    "tanh": np.tanh,
    "arctan": np.arctan,
    "sign": np.sign,
}
INITIAL_LEARNING_RATE = 0.1
MAX_LEARNING_RATE = 100
LEARNING_RATE_GROWTH = 1.2
MAX_STEP = 0.1
MIXED_KURTOSIS_WARNING = WarningRecord(
    "mixed_kinds",
    "The sources are neither all sub-Gaussian nor all super-Gaussian, and hj uses one pair of functions for "
    "all of them. Try auto.",
)


def solve(data: PreprocessedData, runner: IterationRunner, *, hj_f: str, hj_g: str) -> MethodResult:
    """Separate a few sources that are all sub-Gaussian or all super-Gaussian.

    Parameters
    ----------
    data : PreprocessedData
    runner : IterationRunner
    hj_f, hj_g : str
        Keys of `ODD_FUNCTIONS`, or "auto".

    Returns
    -------
    MethodResult
        With W = (I + M)⁻¹, of shape (dimension_count, dimension_count).
    """
    whitened, identity = runner.cache.load(data.whitened), np.eye(data.dimension_count)
    is_sub_gaussian = bool(estimate_kurtosis_signs(whitened, identity).sum() < 0)
    f_name, g_name = _select_functions(hj_f, hj_g, is_sub_gaussian=is_sub_gaussian)

    algorithm = partial(_iterate_feedback, ODD_FUNCTIONS[f_name], ODD_FUNCTIONS[g_name])
    feedback, status = runner.run_coarse_to_fine(algorithm, whitened, np.zeros_like(identity))
    unmixing = np.linalg.inv(identity + feedback)

    has_mixed_signs = len(set(estimate_kurtosis_signs(whitened, unmixing))) > 1
    return MethodResult(
        unmixing,
        status,
        warnings=[MIXED_KURTOSIS_WARNING] if has_mixed_signs else [],
        details={"f": f_name, "g": g_name, "feedback": feedback.tolist()},
    )


def compute_feedback_update(f: OddFunction, g: OddFunction, whitened: Signal, feedback: Array) -> Array:
    """Compute E{f(y_i) g(y_j)} for i ≠ j, with a zero diagonal and the shape of `feedback`."""
    w = np.linalg.inv(np.eye(len(feedback)) + feedback).astype(np.float32)

    def sum_block(z: Array) -> list[Array]:
        y = w @ z
        return [compute_inner_products(f(y), g(y))]

    return zero_diagonal(compute_block_mean(whitened, sum_block)[0])


def _iterate_feedback(
    f: OddFunction, g: OddFunction, whitened: Signal, feedback: Array
) -> Iterator[Iterate[Array]]:
    """Apply the update repeatedly. The reported objective is its norm.

    The update is not a gradient, so there is no line search: the learning rate grows while the update keeps
    its direction, and is halved otherwise.
    """
    learning_rate = INITIAL_LEARNING_RATE
    update = compute_feedback_update(f, g, whitened, feedback)
    while True:
        feedback = feedback + limit_step_size(learning_rate, update, MAX_STEP) * update
        previous_update, update = update, compute_feedback_update(f, g, whitened, feedback)
        if np.vdot(previous_update, update) > 0:
            learning_rate = min(LEARNING_RATE_GROWTH * learning_rate, MAX_LEARNING_RATE)
        else:
            learning_rate /= 2
        yield Iterate(feedback, np.abs(update).max(), float(np.linalg.norm(update)))


def _select_functions(f_name: str, g_name: str, *, is_sub_gaussian: bool) -> tuple[str, str]:
    """Resolve "auto". For stability, f must grow faster than g for sub-Gaussian sources, else slower."""
    if f_name == "auto":
        f_name = "cube" if is_sub_gaussian else "tanh"
    if g_name == "auto" and f_name != "linear":
        g_name = "linear"
    elif g_name == "auto":
        g_name = "tanh" if is_sub_gaussian else "cube"
    if f_name == g_name:
        raise OptionError(
            f"hj needs two different functions: with {f_name} as both f and g it can only decorrelate. "
            f"Change {format_option('hj_f')} or {format_option('hj_g')}."
        )
    return f_name, g_name
