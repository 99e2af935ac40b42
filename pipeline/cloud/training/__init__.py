"""Starts a trainer, on this machine or on Vertex AI, from ML Engine's flags and files."""
