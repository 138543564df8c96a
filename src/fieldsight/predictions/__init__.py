"""Any model's outputs, one row per image."""
