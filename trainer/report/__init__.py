"""This package presents results to people, as HTML pages, figures and lines for a terminal.

Start with `page.py`, which makes a run's report. `backtest.py` and `tracking.py` make the other two pages. All three
take their tables from `layout.py` and their series from `curves.py`. `text.py` writes for the terminal.
"""
