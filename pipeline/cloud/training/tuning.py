"""From ML Engine's `hyperparameters` to the fields of a HyperparameterTuningJob."""

import re
from typing import Any

from pipeline.cloud.training.legacy_config import Hyperparameters, Parameter
from pipeline.dataset import job
from pipeline.dataset.manifest import Task
from pipeline.errors import BadSettings


def built_in_metric(tuning: Hyperparameters, task: Task | None) -> str:
    """The figure in metrics.json that the metric tag means. A dry run does not know the task."""
    tag = tuning.hyperparameter_metric_tag
    if "hyperparameter_metric_tag" not in tuning.model_fields_set:
        tag = "loss" if tuning.goal == "MINIMIZE" else "r2" if task == "regression" else "accuracy"
    name = re.sub("^(val|validation|eval|epoch)[_/]", "", tag)
    known = [*(job.METRICS[task] if task else job.ALL_METRICS), "loss"]
    if name not in known:
        raise BadSettings(
            f"hyperparameterMetricTag {tag!r} is not something that the built-in trainer measures "
            f"here. Use one of {', '.join(known)}."
        )
    goal = "MINIMIZE" if name in job.LOWER_IS_BETTER else "MAXIMIZE"
    if tuning.goal != goal:
        raise BadSettings(f"To {tuning.goal} {tag} is to seek the worst model. Set goal: {goal}.")
    return name


def _values(parameter: Parameter) -> list[Any]:
    """The choices, or the two ends of the range."""
    low, high = parameter.min_value, parameter.max_value
    problem = None
    if parameter.type == "CATEGORICAL":
        values: list[Any] = list(dict.fromkeys(parameter.categorical_values))
    elif parameter.type == "DISCRETE":
        values = sorted({int(v) if v.is_integer() else v for v in parameter.discrete_values})
    elif low is None or high is None or low > high:
        values, problem = [], "a minValue, and a maxValue that is no smaller"
    elif parameter.type == "INTEGER":
        values = [int(low), int(high)]
        problem = None if values == [low, high] else "whole numbers, or type: DOUBLE"
    else:
        values = [low, high]
    if not values:
        problem = problem or f"{parameter.type.lower()}Values"
    elif "LOG" in parameter.scale_type and parameter.type != "CATEGORICAL" and values[0] <= 0:
        problem = f"values above 0 for {parameter.scale_type}"
    if re.search(r"\s", parameter.parameter_name):
        problem = "a name without spaces, as it becomes a flag"
    if problem:
        raise BadSettings(f"The hyperparameter {parameter.parameter_name} needs {problem}.")
    return values


def all_flags(tuning: Hyperparameters) -> list[str]:
    return [f"--{p.parameter_name}={value}" for p in tuning.params for value in _values(p)]


def extreme_flags(tuning: Hyperparameters) -> list[list[str]]:
    """The flags of a trial with every first value, and of one with every last."""
    return [[f"--{p.parameter_name}={_values(p)[end]}" for p in tuning.params] for end in (0, -1)]


def _parameter_spec(parameter: Parameter) -> dict[str, Any]:
    values = _values(parameter)
    is_range = parameter.type in ("DOUBLE", "INTEGER")
    space = {"minValue": values[0], "maxValue": values[1]} if is_range else {"values": values}
    spec = {"parameterId": parameter.parameter_name, f"{parameter.type.lower()}ValueSpec": space}
    if parameter.scale_type != "NONE" and parameter.type != "CATEGORICAL":
        spec["scaleType"] = parameter.scale_type
    return spec


def job_fields(tuning: Hyperparameters) -> dict[str, Any]:
    if tuning.algorithm == "GRID_SEARCH" and any(p.type == "DOUBLE" for p in tuning.params):
        raise BadSettings("GRID_SEARCH cannot cover a DOUBLE hyperparameter. Make it DISCRETE.")
    study: dict[str, Any] = {
        "metrics": [{"metricId": tuning.hyperparameter_metric_tag, "goal": tuning.goal}],
        "parameters": [_parameter_spec(parameter) for parameter in tuning.params],
    }
    if tuning.algorithm != "ALGORITHM_UNSPECIFIED":
        study["algorithm"] = tuning.algorithm
    return {
        "studySpec": study,
        "maxTrialCount": tuning.max_trials,
        "parallelTrialCount": min(tuning.max_parallel_trials, tuning.max_trials),
        "maxFailedTrialCount": tuning.max_failed_trials,
    }
