"""`evaluate`: scores, baselines, calibration and importance."""
