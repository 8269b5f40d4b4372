"""CSV text to cells."""
