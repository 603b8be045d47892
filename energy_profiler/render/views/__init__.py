"""What to show: each view turns reports into a Document or records."""
