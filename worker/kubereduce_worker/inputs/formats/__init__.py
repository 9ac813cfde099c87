"""One reader for each input format, and the line handling that they share."""
