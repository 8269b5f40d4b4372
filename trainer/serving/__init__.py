"""This package exports a trained model as a SavedModel, stores it, and loads it again to forecast with.

Start with `export.py`. `interface.py` names the model's inputs and outputs, and `served.py` loads it.
"""
