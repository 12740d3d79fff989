"""What a command prints. Private."""
