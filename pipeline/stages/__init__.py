"""The Beam graph, and the plain functions that its steps call."""
