"""The spaces and the algorithms, which need no training."""

import itertools

import keras
import keras_tuner as kt
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wsms_keras as wk
from tests.helpers import shapes
from wsms_keras.cli.options import assignments
from wsms_keras.tuning import algorithms
from wsms_keras.tuning.oracle import Oracle
from wsms_keras.tuning.space import Space
from wsms_keras.zoo import options_of


@pytest.mark.parametrize("name", wk.list_models())
def test_every_model_has_choices_that_start_from_its_defaults(name):
    space, defaults = Space(name, weights=None), options_of(name)
    options, _ = space.divide(space.declare(kt.HyperParameters()))
    assert space.size > 2
    for option in options.keys() - {"integration_channels", "channels"}:
        default = defaults[option]
        assert options[option] == (list(default) if isinstance(default, tuple) else default)


def test_the_usual_choices_are_the_papers_parameters():
    assert Space("cic1d").varied == [
        *("kernel_length", "channels1", "channels2", "channels3"),
        *("sparse_blocks", "kernel_size", "pattern"),
    ]
    wsms = Space("wsms_preresnet29")
    assert wsms.varied == ["stages", "integration", "integration_channels", "width", "depth"]
    assert wsms.choices["depth"] == [29, 20, 38]
    assert "width" not in Space("wsms_resnet18", weights="imagenet").choices


def test_a_line_narrows_fixes_or_adds():
    given = {"kernel_length": range(3, 5), "sparse_blocks": [1, 2], "channels": (160, 192)}
    space = Space("cic1d", given | {"pattern": 110, "learning_rate": [1, 0.1]}, only=["channels1"])
    assert space.varied == ["kernel_length", "channels", "learning_rate"]
    assert space.divide(space.declare(kt.HyperParameters())) == (
        {"kernel_length": 3, "sparse_blocks": [1, 2], "channels": 160, "pattern": "110"},
        {"learning_rate": 1},
    )


def test_the_command_line_lists_choices_with_commas():
    words = ["a=3,6", "b=010,110", "c=[2],[1,2]", "d=1x1,none", "e=[1,2]", "f=2"]
    assert list(assignments(words, lists=True).values()) == [
        *([3, 6], ["010", 110], [[2], [1, 2]], ["1x1", None], [1, 2], 2)
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"given": {"kernel_lenght": [3]}}, "cannot vary 'kernel_lenght'.* kernel_length"),
        ({"given": {"pattern": []}}, "nothing to choose"),
        ({"given": {"width": object()}}, "plain value"),
        ({"only": ["stages"]}, "only='stages'"),
    ],
)
def test_a_wrong_space_is_named(arguments, message):
    with pytest.raises(wk.InputError, match=message):
        Space("cic1d", **arguments)


def test_the_harshest_usual_cic_can_be_built():
    space = Space("cic1d")
    values = {name: min(choices) for name, choices in space.choices.items()}
    harshest = {"kernel_length": max(space.choices["kernel_length"]), "pattern": "111"}
    assert space.build(values | harshest | {"sparse_blocks": [1, 2, 3]}, 3, (8, 8, 3))


def play(algorithm, sizes, wanted, score, folder, allowed=lambda values: True, workers=1):
    """Run an oracle against `score`, and give each trial's values in order."""
    hp = kt.HyperParameters()
    for i, size in enumerate(sizes):
        hp.Choice(f"x{i}", list(range(size)))

    class Vetting(Oracle):
        def identify(self, values):
            return super().identify(values) if allowed(tuple(values.values())) else None

    objective = kt.Objective("score", "max")
    oracle = Vetting(
        algorithms.ALGORITHMS[algorithm], objective, wanted, hyperparameters=hp, seed=1
    )
    oracle._set_project_dir(str(folder), "project")
    oracle.verbose = 0
    while True:
        trials = [oracle.create_trial(f"worker{i}") for i in range(workers)]
        if not (running := [trial for trial in trials if trial.status == "RUNNING"]):
            return [tuple(t.hyperparameters.values.values()) for t in oracle.trials.values()]
        for trial in running:
            values = tuple(trial.hyperparameters.values.values())
            oracle.update_trial(trial.trial_id, {"score": score(values)})
            trial.status = "COMPLETED"
            oracle.end_trial(trial)


@pytest.mark.parametrize("algorithm", algorithms.ALGORITHMS)
@given(st.lists(st.integers(2, 4), min_size=1, max_size=3), st.integers(1, 14), st.integers(1, 3))
def test_n_trials_are_n_distinct_allowed_ones(algorithm, tmp_path_factory, sizes, wanted, workers):
    def allowed(values):
        return sum(values) % 3 != 0

    folder = tmp_path_factory.mktemp("oracle")
    tried = play(algorithm, sizes, wanted, sum, folder, allowed, workers)
    possible = set(filter(allowed, itertools.product(*map(range, sizes))))
    assert len(tried) == len(set(tried)) == min(wanted, len(possible))
    assert set(tried) <= possible


@pytest.mark.parametrize("workers", [1, 3])
def test_greedy_sweeps_one_setting_from_the_best_so_far(workers, tmp_path):
    def score(x):
        return -abs(x[0] - 2) - abs(x[1] - 1)

    tried = play("greedy", [4, 3], None, score, tmp_path, workers=workers)
    assert tried == [(0, 0), (1, 0), (2, 0), (3, 0), (2, 1), (2, 2)]


def test_bayesian_search_climbs(tmp_path):
    def score(x):
        return -sum((a - b) ** 2 for a, b in zip(x, (5, 2, 6), strict=True))

    assert max(map(score, play("bayesian", [8, 8, 8], 20, score, tmp_path))) >= -1


def test_hyperband_deals_the_published_brackets():
    rungs = [sorted(algorithms.hyperband_rungs(number, epochs=9)) for number in range(18)]
    assert rungs == [[1, 3]] * 9 + [[3]] * 5 + [[]] * 3 + [[1, 3]]
    assert algorithms.hyperband_rungs(0, epochs=1) == set()


def stock_search(make_tuner, model, folder, **space):
    hypermodel = wk.tuning.HyperModel(model, 3, (16, 16, 3), only=(), **space)
    tuner = make_tuner(hypermodel=hypermodel, directory=folder)
    tuner.search(*shapes(24), validation_data=shapes(12), epochs=1, verbose=0)
    assert isinstance(tuner.get_best_models()[0], keras.Model)
    return list(tuner.oracle.trials.values())


def test_the_greedy_oracle_drives_a_stock_tuner(tmp_path):
    def tuner(**kwargs):
        return kt.Tuner(wk.tuning.GreedyOracle(), **kwargs)

    trials = stock_search(tuner, "cic1d", tmp_path, width=0.04, kernel_length=[3, 99, 2])
    assert [trial.status for trial in trials] == ["COMPLETED", "FAILED", "COMPLETED"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", ["RandomSearch", "GridSearch", "BayesianOptimization", "Hyperband"]
)
def test_a_hypermodel_works_with_a_stock_tuner(kind, tmp_path):
    def tuner(**kwargs):
        budget = {"max_epochs": 2} if kind == "Hyperband" else {"max_trials": 2}
        return getattr(kt, kind)(objective="val_accuracy", seed=1, **budget, **kwargs)

    space = {"depth": 11, "width": 2, "integration": ["1x1", None], "learning_rate": [0.01, 0.001]}
    trials = stock_search(tuner, "wsms_preresnet29", tmp_path, **space)
    assert len(trials) >= 2
    assert {trial.status for trial in trials} == {"COMPLETED"}
