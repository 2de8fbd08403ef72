"""Labelled draws, their diagnostics and their export."""
