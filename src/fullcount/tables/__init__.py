"""Reading, filtering and recoding users' files."""
