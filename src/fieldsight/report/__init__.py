"""Self-contained pages and documents."""
