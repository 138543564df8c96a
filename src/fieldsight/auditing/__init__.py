"""What is wrong with a set of images and its labels."""
