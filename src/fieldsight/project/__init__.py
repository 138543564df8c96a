"""The project folder: its images, splits, models and ledger."""
