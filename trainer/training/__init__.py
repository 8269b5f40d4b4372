"""`fit`: prepared data and a model in, weights out."""
