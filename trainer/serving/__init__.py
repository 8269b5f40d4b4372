"""The SavedModel, and predictions from it."""
