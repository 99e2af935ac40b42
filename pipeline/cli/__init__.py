"""Flags to settings, and errors to exit statuses."""
