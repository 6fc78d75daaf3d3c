"""Users' files: listing them, reading them out of archives, decoding them and finding their labels."""
