"""Turns manifests, job files, flags and keywords into a valid spec, or says what is wrong with them."""
