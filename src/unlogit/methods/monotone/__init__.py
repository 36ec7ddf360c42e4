"""A monotone function of one linear score: calibration curves, master scales and rating grades."""
