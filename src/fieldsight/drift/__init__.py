"""Whether the field still looks like the data that a model was judged on."""
