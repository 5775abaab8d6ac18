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
