"""A model in the formats that devices run."""
