import runpy
from pathlib import Path

import numpy as np


def run(name):
    return runpy.run_path(str(Path(__file__).parent.parent / "examples" / f"{name}.py"))


def test_linear_probe(capsys):
    assert run("linear_probe")["probe"].best.converged
    accuracies = [float(line.split()[3]) for line in capsys.readouterr().out.splitlines()]
    assert accuracies[0] > accuracies[2] > 0.5


def test_learned_penalties():
    names = run("learned_penalties")
    assert names["after"] < 0.9 * names["before"]
    assert names["log_factors"][:3].max() < np.median(names["log_factors"][3:])


def test_clinical_table():
    names = run("clinical_table")
    assert names["plain"].separated == ["arm[T.treated]"]
    assert 0 < names["firth"].table.loc["arm[T.treated]", "or_high"] < 1


def test_own_losses():
    names = run("own_losses")
    assert all(fit.converged for fit in names["fits"].values())
    assert names["agreement"]["Laplacian"] > names["agreement"]["probit"] > 0.9


def test_optimisers():
    evaluations = run("optimisers")["evaluations"]
    assert evaluations["newton"] < evaluations["bfgs"] < evaluations["cg"] < evaluations["gd"]


def test_meta_learning():
    losses = run("meta_learning")["losses"]
    assert losses[-1] < 0.7 * losses[0]


def test_birth_weight():
    names = run("birth_weight")
    assert names["table"].loc["smoker: no"].tolist()[:3] == ["115", "29", "1.00 (reference)"]
    assert names["smoking"].loc["risk_ratio", "ci_low"] > 1
