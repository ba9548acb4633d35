"""Calling users' functions with what their annotations ask for."""
