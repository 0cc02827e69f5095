import pytest

from experiments.datasets.everyday import everyday_tables
from experiments.datasets.registry import registry
from experiments.datasets.tables import check_entry
from experiments.engine import sources
from experiments.errors import PipelineError
from experiments.fitting import Recipe
from experiments.methods.base import Problem
from experiments.params_file import load_config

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
        ("datasets: {a: {base: yacht, split: gapp, models: [a]}}", "did you mean 'gap'"),
        ("datasets: {a: {base: yacht, train_rows: [2], models: [a]}}", "a.train_rows"),
        (
            "datasets: {a: {base: b, models: [a]}, b: {base: a, models: [a]}}\nmodels: {a: {}}",
            "leads back to a",
        ),
        (ONE_DATASET + "models: {a: {sweep: {x: [1]}}, a-1: {}}", "both give 'a-1'"),
        (ONE_DATASET + "models: {a: {sweep: {seed: [-1]}}}", "models.a.sweep.seed"),
        (ONE_DATASET + "models: {a: {sweep: {x: []}}}", "models.a.sweep.x"),
        (ONE_DATASET + "models: {a: {acquire: {rule: random}}}", "needs `train_rows`"),
        (ONE_DATASET + "models: {b: {}, a: {variant_of: b, inherit: [x]}}", "searched setting"),
        (
            ONE_DATASET + "models: {a: {search: {trials: 3, judged_on: [yacht], space: {x: [1]}}}}",
            "rows that other splits of that table test on",
        ),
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


def test_a_grid_spells_numbers_words_and_seeds(load):
    config = load(
        ONE_DATASET
        + "models: {a: {sweep: {inference: [laplace, sampling], pi: [0.5], seed: [1, 2]}}}"
    )
    assert len(config.datasets["yacht"].models) == 4
    model = config.models["a-sampling-0.5-2"]
    assert (model.params, model.seed) == ({"inference": "sampling", "pi": 0.5}, 2)


def test_entries_share_a_table_and_spell_their_sizes(load):
    config = load(
        "datasets:\n  mine: {path: a.csv, target: y, drop: [id], models: [a]}\n"
        "  few: {base: mine, train_rows: [30, 100], models: [a]}\n"
        "  gaps: {base: few, split: gap, models: [a]}\nmodels: {a: {}}"
    )
    assert list(config.datasets) == ["mine", "few-30", "few-100", "gaps"]
    assert all((each.path, each.drop) == ("a.csv", ["id"]) for each in config.datasets.values())
    assert config.datasets["gaps"].train_rows == []
    assert list(config.narrowed(["few"], None).datasets) == ["few-30", "few-100"]


def test_the_shipped_studies_name_real_data_code_and_settings(repository):
    files = [repository / "params.yaml", *repository.glob("experiments/studies/*.yaml")]
    full, built = load_config(files[0], benchmark=True), set()
    for config in [full, *map(load_config, files)]:
        for name, dataset in config.datasets.items():
            check_entry(name, dataset)
            task = (registry() | everyday_tables())[dataset.base].task
            for model in map(config.models.get, dataset.models):
                method, space = model.method_for(task), model.search and model.search.for_task(task)
                assert sources.source_file(method.partition(":")[0])
                ends = (
                    {n: a.choices[0] if a.choices else a.low for n, a in space.space.items()}
                    if space
                    else {}
                )
                whole = {n: int(ends[n]) for n in ends if space.space[n].integer}
                params = model.params | ends | whole
                if not model.method and str((task, params)) not in built:
                    built.add(str((task, params)))
                    Recipe(name, method, params, Problem(task, {"x": "numeric"}, 0)).build()
    tables = {dataset.base for dataset in full.datasets.values()}
    assert tables == {*registry(), *everyday_tables("untouched")}


def test_the_recipe_is_judged_on_the_tuning_tables_and_confirmed_on_a_third(repository):
    config = load_config(repository / "experiments/studies/recipe.yaml")
    tuning, confirming = map(everyday_tables, ("tuning", "confirming"))
    assert config.models["tuned"].search.judged_on == list(tuning)
    assert list(config.datasets) == [*tuning, *confirming]
    assert len(config.datasets) == 3 * len(confirming) >= 40
