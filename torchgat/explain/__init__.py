"""Attention as tables and pictures."""
