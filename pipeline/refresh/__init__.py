"""The unattended refresh: preprocess, check, train, compare, promote."""
