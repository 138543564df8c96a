"""Files that are copied into bundles, so they import nothing of fieldsight."""
