"""What the modules that handle JSON share."""
