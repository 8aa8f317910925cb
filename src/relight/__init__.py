"""Relight."""
