import json

import pytest

from pipeline.cloud.container.severity import structured


def severities(*lines):
    return [json.loads(entry)["severity"] for entry in structured(lines)]


@pytest.mark.parametrize(
    ("line", "severity"),
    [
        ("Epoch 3/10: mean squared error 0.2", "INFO"),
        ("I0102 13:00:00.123 7 task.py:5] no ERROR so far", "INFO"),
        ("E0000 00:00:17.1 9 cuda_dnn.cc:1] cuDNN is missing", "ERROR"),
        ("2026-01-02 13:00:00.123456: W tensorflow/core/x.cc:1] slow", "WARNING"),
        ("2026-01-02 13:00:00.123456: F tensorflow/core/x.cc:1] Check failed", "CRITICAL"),
        ("WARNING:tensorflow:From task.py", "WARNING"),
        ("2026-01-02 13:00:00,123 - trainer - ERROR - no data", "ERROR"),
        ("[INFO] ERROR rate is falling", "INFO"),
        ("/app/task.py:3: DeprecationWarning: old", "WARNING"),
        ("Warning: the input is the bottleneck", "WARNING"),
        ("Error: No GPU is usable.", "ERROR"),
        ('{"severity": "NOTICE", "message": "mine"}', "NOTICE"),
        ("{not JSON", "INFO"),
    ],
)
def test_a_line(line, severity):
    assert severities(line + "\n") == [severity]


def test_a_traceback_is_an_error_to_its_last_line():
    lines = ["Traceback (most recent call last):", '  File "a.py"', "KeyboardInterrupt", "", "bye"]
    assert severities(*lines) == ["ERROR", "ERROR", "ERROR", "INFO"]
