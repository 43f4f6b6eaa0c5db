"""What makes two failing rows the same row."""
