"""Whether images in the field are still like those on which a model's promise was measured."""
