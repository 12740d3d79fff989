"""What every layer uses: errors, limits, secrets, files and the console."""
