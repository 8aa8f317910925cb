"""Retraining every night: the gate, drift and the registry."""
