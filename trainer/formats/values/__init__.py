"""Cells to numbers, times, categories and lists."""
