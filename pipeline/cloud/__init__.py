"""Dataflow and Vertex AI."""
