import pytest

from experiments.config import load_config
from experiments.datasets.registry import registry
from experiments.engine import sources
from experiments.errors import PipelineError

ONE_DATASET = "datasets: {yacht: {models: [a]}}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "params.yaml").write_text(text)
        return load_config(tmp_path / "params.yaml", **options)

    return load


def test_values_are_read_as_dvc_reads_them(load):
    config = load(
        "datasets: {mine: {path: a.csv, target: no, models: [a]}}\n"
        "models: {a: {params: {learning_rate: 1e-5}}}"
    )
    assert config.datasets["mine"].target == "no"
    assert config.models["a"].params == {"learning_rate": 1e-5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ONE_DATASET + "modles: {}", "top level: unknown key 'modles'; did you mean 'models'"),
        (ONE_DATASET + "models: {a: {search: {trails: 3}}}", "models.a.search: .*'trials'"),
        (ONE_DATASET + "models: {b: {}}", "datasets.yacht: unknown model 'a'"),
        (ONE_DATASET + "models: {a: {variant_of: z}}", "unknown base model 'z'"),
        (ONE_DATASET + "models: {a: {}, a: {}}", "not valid YAML.*duplicate key"),
        (ONE_DATASET + "models: {a: {method: Linear}}", "models.a.method"),
        (
            ONE_DATASET + "models: {a: {search: {trials: 3, space: {x: {low: 2, high: 1}}}}}",
            "space.x: .*low <= high",
        ),
        (
            ONE_DATASET + "models: {a: {search: {trials: 3, space: {x: {low: 0, high: 1, "
            "log: true}}}}}",
            "`low` above 0",
        ),
        ("datasets: {yacht: {models: [a], splits: 0}}", "datasets.yacht.splits"),
        ("datasets: {yacht: {models: [a], target: y}}", "`target` is for your own file"),
        ("datasets: {mine: {models: [a], path: a.csv}}", "either `target` or `task: density`"),
        ("datasets: {../up: {models: [a]}}", r"datasets.\.\./up"),
        ("datasets: [", "not valid YAML"),
        ("", "top level"),
    ],
)
def test_a_mistake_is_named(load, text, message):
    with pytest.raises(PipelineError, match=message):
        load(text)


def test_a_data_set_lowers_the_split_cap_of_capped_models_only(load):
    config = load(
        "datasets: {yacht: {models: [a, b, c], splits: 6, max_splits: 2}}\n"
        "models: {a: {}, b: {max_splits: 5}, c: {max_splits: 1}}"
    )
    assert list(map(config.datasets["yacht"].splits_of, config.models.values())) == [6, 2, 1]


def test_a_sweep_is_one_variant_for_each_value(load):
    config = load(
        "datasets: {yacht: {models: [a, b]}}\n"
        "models: {a: {method: 'm:C', params: {x: 1, y: 2}}, b: {variant_of: a, sweep: {y: [3, 4]}}}"
    )
    assert config.datasets["yacht"].models == ["a", "b-3", "b-4"]
    assert (config.models["b-4"].method, config.models["b-4"].params) == ("m:C", {"x": 1, "y": 4})
    assert config.narrowed(None, ["b"]).datasets["yacht"].models == ["b-3", "b-4"]
    with pytest.raises(PipelineError, match="unknown model 'c'"):
        config.narrowed(None, ["c"])


@pytest.mark.parametrize("benchmark", [False, True])
def test_the_shipped_studies_name_real_data_and_code(repository, benchmark):
    config = load_config(repository / "params.yaml", benchmark)
    for name, dataset in config.datasets.items():
        assert 2 * (not benchmark) <= dataset.splits <= registry()[name].splits
        for model in map(config.models.get, dataset.models):
            assert sources.source_file(model.method_for(registry()[name].task).partition(":")[0])
            assert model.search is None or model.search.trials >= 20
    assert not benchmark or config.datasets.keys() == registry().keys()
