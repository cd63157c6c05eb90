import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import synthetic
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_estimator,
    check_transformer_get_feature_names_out,
    check_transformer_get_feature_names_out_pandas,
)

from icasep import ICA, InputError


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", ["auto", "fastica"])
def test_ica_passes_scikit_learn_checks(method):
    results = check_estimator(ICA(method=method), on_fail=None)

    assert len(results) > 40
    assert [
        (check["check_name"], check["exception"]) for check in results if check["status"] == "failed"
    ] == []


def test_ica_works_in_pipeline_with_data_frames(rng):
    sources = synthetic.generate_laplacian(rng)
    mixture = pd.DataFrame(
        synthetic.mix_sources(rng, sources), columns=list("abc"), index=np.arange(len(sources)) + 7
    )
    pipeline = make_pipeline(StandardScaler(), ICA(method="fastica", options={"contrast": "exp"}))
    outputs = clone(pipeline.set_output(transform="pandas")).fit_transform(mixture)

    assert list(outputs.columns) == ["source_01", "source_02", "source_03"]
    assert outputs.index.equals(mixture.index)
    assert synthetic.compute_sdr(sources, outputs.to_numpy()).min() > 25


def test_inverse_transform_restores_mean(rng):
    mixture = synthetic.mix_sources(rng, synthetic.generate_laplacian(rng)) + 50
    ica = ICA().fit(mixture)

    np.testing.assert_allclose(ica.transform(mixture), (mixture - ica.mean_) @ ica.components_.T, atol=1e-12)
    np.testing.assert_allclose(ica.inverse_transform(ica.transform(mixture)), mixture)
    assert ica.report_["verdict"] == "separated"


def test_transform_rejects_reordered_columns(rng):
    mixture = pd.DataFrame(synthetic.generate_laplacian(rng), columns=list("abc"))

    with pytest.raises(InputError, match="feature names"):
        ICA().fit(mixture).transform(mixture[["b", "a", "c"]])


def test_ica_works_without_scikit_learn():
    program = (
        "import sys; sys.modules['sklearn'] = None; import icasep, numpy;"
        "print(icasep.ICA().fit_transform(numpy.random.default_rng(0).random((500, 2))).shape)"
    )

    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "(500, 2)"


def test_pickle_holds_report_without_training_data(rng):
    mixture = synthetic.mix_sources(rng, synthetic.generate_laplacian(rng))
    pickled = pickle.dumps(ICA().fit(mixture))

    assert len(pickled) < mixture.nbytes / 10
    assert pickle.loads(pickled).report_["verdict"] == "separated"


def test_errors_and_feature_names_match_scikit_learn():
    with pytest.raises(NotFittedError):
        ICA().transform(np.eye(3))
    check_transformer_get_feature_names_out("ICA", ICA(method="amuse"))
    check_transformer_get_feature_names_out_pandas("ICA", ICA(method="amuse"))
