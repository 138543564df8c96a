"""How a model fares on images unlike those that it was fitted on."""
