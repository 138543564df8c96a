"""Arrays in, arrays out: counts, curves, resampling and bounds."""
