import pytest

from pipeline.dataset.job import Epoch, Figures
from trainer.checkpoint import State


@pytest.mark.parametrize(
    ("count", "rmse", "best"),
    [(10_000, None, 2), (20, None, 3), (20, 1.0, 2)],
    ids=["large split", "small split", "regression"],
)
def test_the_best_epoch_is_the_last_within_one_record_of_the_lowest_loss(count, rmse, best):
    history = [
        Epoch(number, 0, Figures(count, loss, rmse=rmse), 0, 0)
        for number, loss in enumerate([0.9, 0.01, 0.03, 0.4], 1)
    ]
    assert State(history=history).best.number == best
