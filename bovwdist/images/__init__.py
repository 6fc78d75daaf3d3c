"""From bytes to pixels, and from paths to labels."""
