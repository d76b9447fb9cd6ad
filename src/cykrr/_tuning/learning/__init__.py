"""The one optimiser, and the race in which candidates learn their parameters on blocks of rows."""
