"""Preprocessing from decoded images and strokes to network inputs."""
