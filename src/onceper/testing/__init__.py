"""Tools for testing an app."""
