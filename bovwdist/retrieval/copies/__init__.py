"""Finding copies of a picture. Sketches propose pairs and a map between them, and the pixels decide."""
