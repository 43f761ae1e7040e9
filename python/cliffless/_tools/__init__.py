"""The commands of `cliffless`, and the layers and reports that they share."""
