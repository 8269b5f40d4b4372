"""Rows to blocks: parsed, ordered by series and time, filled, and not yet split."""
