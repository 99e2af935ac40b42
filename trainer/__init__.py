"""The built-in trainer. `python -m trainer.task` runs it; `trainer.data` reads shards."""
