"""All that follows a fit: predictions, uncertainty, effects and files."""
