"""Protocols, ranks and metrics."""
