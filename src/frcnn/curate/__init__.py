"""The labelling loop: checking labels, drafting them, picking images and comparing models."""
