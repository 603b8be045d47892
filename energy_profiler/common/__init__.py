"""What any program needs: units, and reading text files."""
