"""The module that registered models name."""
