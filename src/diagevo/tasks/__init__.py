"""What a problem is in each subject."""
