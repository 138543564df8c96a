"""Training networks with torch."""
